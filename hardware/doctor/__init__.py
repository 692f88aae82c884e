"""`robotrl doctor`: checks a robot, its devices, this host and the link. It never arms the robot."""
