# A Crazyflie learns to hover, with the networks and the curriculum's start of "Learning to Fly in Seconds".
task: quadrotor
steps: 150000
envs: 64
# Recovering from the start is the hard part, and short episodes hold more of it.
episode_steps: 200
log_interval: 2000
curriculum:
  position: {start: 0.125, factor: 1.08, interval: 10000}
  velocity: {start: 0.01, factor: 1.05, interval: 10000}
  action: {start: 0.01, factor: 1.05, interval: 10000}
agent:
  name: td3
  hidden: [64, 64]
  action_history: 32
  privileged_only: true
  normalise_rewards: false
  batch_size: 128
  learning_rate: 2.0e-3
  anneal: [7000, 14500]
  update_ratio: 0.1
  warmup_steps: 5000
  n_step: 2
  target_rate: 0.08
  target_noise: 0.1
