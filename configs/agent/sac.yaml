# Plain SAC, with the default settings of Stable-Baselines3.
name: sac
hidden: [256, 256]
layer_norm: false
critics: 2
target_critics: 2
normalise_observations: false
normalise_rewards: false
batch_size: 256
learning_rate: 3.0e-4
update_ratio: 1
actor_interval: 1
warmup_steps: 100
pretrain_updates: 0
n_step: 1
discount: 0.99
target_rate: 0.005
initial_temperature: 1.0
entropy_per_action: -1.0
entropy_in_target: true
pessimistic_actor: true
cloning_weight: 0
