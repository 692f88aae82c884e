# `reach` for the example's gantry. On a real robot, `robotrl calibrate` writes this.
task:
  name: reach
  workspace:
    low_m: [0.4, -0.1, 0.1]
    high_m: [0.6, 0.1, 0.3]
    quaternion: [0, 1, 0, 0]
    max_rotation_rad: 0.1
