# A recipe for 25,000 steps of dm_control, the same for every task. Pick another with task.id=.
task: {name: dmc, id: cartpole-swingup, action_repeat: 2}
agent:
  name: tdmpc2
  size: small
  termination: false
  discount: 0.98
  batch_size: 64
  update_ratio: 3
  actor_interval: 3
steps: 25000
