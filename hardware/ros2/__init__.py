"""`--robot ros2`: any ROS 2 robot, described by a YAML map of its topics (`topic_map`).

`driver` runs in the guard process, and `settings` and `topics_task` in the actor's. Only `relay` imports
rclpy, in a process of ROS's own Python, so all the rest needs no ROS.
"""
