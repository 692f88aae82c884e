"""The robot's side: one loop that runs episodes, and the commands built on it."""
