# The default agent on dm_control's cartpole.
task: {name: dmc, id: cartpole-swingup}
steps: 30000
