# From two 64 px cameras and proprioception, with the scripted operator. Add demos=DIR and classifier=DIR.
task:
  name: peg_insert
  cameras: {wrist: {size: [64, 64]}, side: {size: [64, 64]}}
teleop: scripted
agent:
  name: rlpd
  use_privileged: false
  batch_size: 64
  update_ratio: 1
  actor_interval: 1
  pretrain_updates: 1000
  encoder_cloning_weight: 0.1
steps: 4000
