# A car learns to race from its camera, with no reset. Record one slow lap, and add demos=DIR.
task: race
agent:
  name: rlpd
  # The slow lap shows the way, and copying its pace would hold the car back.
  cloning_weight: 0.02
  encoder_cloning_weight: 0
  prior_share: 0.1
  pretrain_updates: 300
  discount: 0.97
  actor_averaging: 200
  batch_size: 64
  update_ratio: 1
  actor_interval: 1
  hidden: [128, 128]
  shift_pixels: 1
steps: 7000
