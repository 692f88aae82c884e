# The topics of `robotrl ros2-sim`. For your own arm, change the topics, the joint names and the stiffness,
# and delete what it does not have: only tool_pose and the pose action are required.
observations:
  tool_pose: {topic: /sim/tool_pose, type: PoseStamped}
  tool_twist: {topic: /sim/tool_twist, type: TwistStamped}
  tool_wrench: {topic: /sim/tool_wrench, type: WrenchStamped, role: logged}
  joints:
    topic: /sim/joint_states
    type: JointState
    joints: [joint1, joint2, joint3, joint4, joint5, joint6, joint7]
    role: logged
  gripper: {topic: /sim/joint_states, type: JointState, joints: [finger1, finger2], fields: [position]}
  # The goal or the object of the simulator's own task. Only task=topics reads it.
  scene: {topic: /sim/scene, type: Float64MultiArray}
  # Published with task.pixels=true. A rendered picture has no noise, so a still one is not frozen.
  wrist: {topic: /sim/wrist/image_raw, type: Image, frozen_after_s: null}
  side: {topic: /sim/side/image_raw, type: Image, frozen_after_s: null}

actions:
  tool: {kind: pose, topic: /sim/target_pose, stiffness_n_per_m: 2000, rotation_stiffness_nm_per_rad: 150}
  hand: {kind: gripper, topic: /sim/gripper_command, type: Float64, open: 0.08, closed: 0}

reset: {service: /sim/reset}
# Whether the simulator's own task has succeeded, for task=topics and task.reward=topic.
success: {topic: /sim/success}
