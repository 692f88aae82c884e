# The observations, actions and reward of a ROS 2 robot's map, as they are.
name: topics
