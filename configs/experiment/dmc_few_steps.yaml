# A recipe for 25,000 steps of dm_control, the same for every task. Pick another with task.id=.
task: {name: dmc, id: cartpole-swingup, action_repeat: 2}
agent: {name: tdmpc2, size: small, discount: 0.97, termination: false}
steps: 25000
