# A Crazyflie learns to hover, with the network sizes of "Learning to Fly in Seconds".
task: quadrotor
steps: 150000
envs: 128
# Recovering from the start is the hard part, and short episodes hold more of it.
episode_steps: 200
log_interval: 2000
# At their full weights the costs outweigh staying up, and a beginner learns to crash.
curriculum:
  position: {start: 0.125, factor: 1.09, interval: 10000}
  velocity: {start: 0.08, factor: 1.05, interval: 10000}
  # Enough to draw the throttle up to hovering long before a fall is understood.
  action: {start: 0.3}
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
  exploration_noise: 0.15
  target_noise: 0.1
