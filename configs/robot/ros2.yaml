# Any ROS 2 robot, through your own rclpy. Needs robot.map=FILE.
name: ros2
