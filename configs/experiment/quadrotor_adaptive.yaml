# One policy hovers vehicles whose mass, inertia, thrust and motor lag each span a threefold range.
task: {name: quadrotor, randomise: 0.5}
steps: 400000
envs: 128
# Recovering from the start is the hard part, and short episodes hold more of it.
episode_steps: 120
log_interval: 2000
# At their full weights the costs outweigh staying up, and a beginner learns to crash.
curriculum:
  position: {start: 0.125, factor: 1.03, interval: 10000}
  velocity: {start: 0.08}
  # Each vehicle hovers at a throttle of its own.
  action: {start: 0.03}
agent:
  name: td3
  hidden: [64, 64]
  # From its averages it can tell how this vehicle answers.
  action_history: 1
  averages: [5, 25]
  integral: {of: position, steps: 100}
  least_reward: 0
  privileged_only: true
  normalise_rewards: false
  batch_size: 128
  learning_rate: 2.0e-3
  actor_learning_rate: 1.5e-3
  anneal: [20000, 39000]
  update_ratio: 0.1
  warmup_steps: 5000
  n_step: 2
  target_rate: 0.08
  exploration_noise: 0.3
  mixed_noise: true
  target_noise: 0.1
