# A small car drives laps, in the simulator or through ROS 2.
name: race
