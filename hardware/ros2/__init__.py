"""`--robot ros2`: any ROS 2 robot, described by a YAML map of its topics.

Free of rclpy:    topic_map, names, sources, actions (the map); decoding, images (its messages).
Guard process:    driver, made of bodies, sensors, arm, actuators, commands, reset and referee.
Actor process:    settings, proxy, camera, topics_task.
From a bag:       bags resamples one, and bag_commands turns its commands back into actions.
The other way:    sim_command and sim_node publish our simulator.

Only `node` imports rclpy, and only when a node is made.
"""
