# For a real arm, with HIL-SERL's sizes. Add your calibrated task and its cameras with --config.
task:
  name: reach
  pixels: true
  rotation: true
  observe_wrench: true
  reward: button
  step_m: 0.01
  step_rad: 0.06
agent:
  name: rlpd
  encoder: resnet18
  features: 256
  learning_rate: 3.0e-4
