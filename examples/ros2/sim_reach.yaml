# `reach` in the workspace of `robotrl ros2-sim`. It is not safe around a real arm.
task:
  name: reach
  workspace:
    low_m: [0.3, -0.25, 0.012]
    high_m: [0.7, 0.25, 0.3]
    quaternion: [0.0, 1.0, 0.0, 0.0]
    max_rotation_rad: 0.5
  rehearsal: true
