# A small arm under joint_trajectory_controller, for task=topics. The operator's button gives the reward.
observations:
  joints: {topic: /joint_states, type: JointState, joints: [shoulder, elbow, wrist]}

actions:
  arm:
    kind: joints
    topic: /arm_controller/joint_trajectory
    type: JointTrajectory
    range: {shoulder: [-1.0, 1.0], elbow: [0.2, 1.8], wrist: [-1.5, 1.5]}
    step: 0.05
    speed_per_s: 0.5
  hand: {kind: gripper, topic: /gripper_controller/commands, type: Float64MultiArray, open: 0.04, closed: 0}
