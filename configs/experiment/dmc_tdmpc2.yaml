# TD-MPC2 on a task of the four-task score. Pick another with task.id=.
task: {name: dmc, id: cartpole-swingup}
agent: {name: tdmpc2, size: small}
steps: 40000
