# TD-MPC2 from 64 px images alone. At a repeat of 2, the pole moves less than a pixel between frames.
task: {name: dmc, id: cartpole-balance, pixels: true, action_repeat: 4}
agent: {name: tdmpc2, size: small, update_ratio: 2}
steps: 40000
