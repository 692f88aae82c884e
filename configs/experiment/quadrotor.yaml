# A Crazyflie learns to hover.
task: quadrotor
steps: 300000
envs: 128
# Recovering from the start is the hard part, and short episodes hold more of it.
episode_steps: 90
log_interval: 2000
# At their full weights the costs outweigh staying up, and a beginner learns to crash.
curriculum:
  position: {start: 0.125, factor: 1.11, interval: 10000}
  velocity: {start: 0.08, factor: 1.03, interval: 10000}
  # Enough to draw the throttle up to hovering long before a fall is understood.
  action: {start: 0.1}
agent:
  name: td3
  hidden: [64, 64]
  # An average of the actions over the motors' lag stands in for the rotors' speeds.
  action_history: 1
  averages: [15]
  integral: {of: position, steps: 100}
  # Each step in the air then earns something, so a hard start is worth saving.
  least_reward: 0.5
  privileged_only: true
  normalise_rewards: false
  batch_size: 128
  learning_rate: 2.0e-3
  actor_learning_rate: 1.5e-3
  anneal: [13000, 29500]
  update_ratio: 0.1
  warmup_steps: 5000
  n_step: 2
  target_rate: 0.08
  exploration_noise: 0.3
  mixed_noise: true
  target_noise: 0.1
