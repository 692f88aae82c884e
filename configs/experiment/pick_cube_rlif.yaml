# The scripted operator's takeovers are the only reward, and there are no demonstrations.
task: pick_cube
teleop: scripted
rlif: true
steps: 6000
agent:
  hidden: [256, 256]
  batch_size: 256
  target_rate: 0.01
  target_critics: 2
  n_step: 3
  initial_temperature: 0.01
  entropy_per_action: -0.5
