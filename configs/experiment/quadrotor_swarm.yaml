# Four Crazyflies with one policy swap places, all through the same point.
task: {name: quadrotor, vehicles: 4}
steps: 450000
envs: 128
log_interval: 2000
# At their full weights the costs outweigh staying up, and a beginner learns to crash.
curriculum:
  position: {start: 0.2}
  velocity: {start: 0.08}
  # Enough to draw the throttle up to hovering long before a fall is understood.
  action: {start: 0.2}
  nearness: {start: 0.1, factor: 1.13, interval: 10000}
agent:
  name: td3
  hidden: [64, 64]
  # An average of the actions over the motors' lag stands in for the rotors' speeds.
  action_history: 1
  averages: [15]
  least_reward: 0
  privileged_only: true
  normalise_rewards: false
  batch_size: 128
  learning_rate: 2.0e-3
  actor_learning_rate: 1.5e-3
  anneal: [20000, 44500]
  update_ratio: 0.1
  warmup_steps: 5000
  n_step: 2
  target_rate: 0.05
  exploration_noise: 0.2
  mixed_noise: true
  target_noise: 0.1
