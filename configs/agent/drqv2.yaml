# DrQ-v2, with the paper's sizes: td3 with no target actor, falling noise, and a stack of three frames.
name: drqv2
hidden: [1024, 1024]
critic_layer_norm: false
normalise_rewards: false
use_privileged: false
convolutions: [[32, 3, 2], [32, 3, 1], [32, 3, 1], [32, 3, 1]]
features: 50
frames: 3
shift_pixels: 4
learning_rate: 1.0e-4
actor_learning_rate: 1.0e-4
update_ratio: 0.5
actor_interval: 1
warmup_steps: 2000
discount: 0.99
target_actor: false
pessimistic_actor: true
exploration_decay_updates: 50000
target_noise: null
target_noise_clip: 0.3
