# The topics of `robotrl ros2-sim task=race`. For your own rover, change the topics, the speeds and the
# timeout, and keep the names odometry and front.
observations:
  # Its pose must not drift from lap to lap, so take it from your localisation.
  odometry: {topic: /sim/odom, type: Odometry}
  # A rendered picture has no noise, so a still one is not frozen.
  front: {topic: /sim/front/image_raw, type: Image, size: [32, 64], frozen_after_s: null}

actions:
  # The guard refuses these speeds until you allow them: robot.limits.speed_m_per_s=3 and speed_rad_per_s=4.5.
  drive: {kind: twist, topic: /sim/cmd_vel, type: Twist, max: {x: 3, rz: 4.5}, robot_timeout_s: 0.5}
