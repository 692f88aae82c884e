# DreamerV3 from 64 px images alone. At a repeat of 2, the pole moves less than a pixel between frames.
task: {name: dmc, id: cartpole-balance, pixels: true, action_repeat: 4}
agent: {name: dreamer, size: small, update_ratio: 0.6, warmup_steps: 500, reconstruction_weight: 3}
steps: 24000
