# TD-MPC2 from 64 px images alone. Pick another task with task.id=. At a repeat of 2, little moves between frames.
task: {name: dmc, id: cartpole-balance, pixels: true, action_repeat: 4}
agent: {name: tdmpc2, size: small, termination: false, discount: 0.96}
steps: 100000
