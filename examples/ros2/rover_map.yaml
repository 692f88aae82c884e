# A wheeled robot under diff_drive_controller, for task=topics. The last four entries need nodes of your own.
observations:
  odometry: {topic: /base/odom, type: Odometry, fields: [linear, angular]}
  imu: {topic: /imu/data, type: Imu, fields: [angular, acceleration]}
  front: {topic: /camera/image_raw/compressed, type: CompressedImage, crop: [0, 80, 480, 480], size: [64, 64]}

actions:
  drive:
    kind: twist
    topic: /base/cmd_vel
    type: TwistStamped
    frame: base_link
    max: {x: 0.2, rz: 0.8}
    # The controller's cmd_vel_timeout.
    robot_timeout_s: 0.5

reset: {service: /task/reset, timeout_s: 60}
reward: {topic: /task/reward, type: Float32}
success: {topic: /task/arrived}
failure: {topic: /task/bumped}
