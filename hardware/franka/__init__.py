"""A Franka arm and hand through franky, whose 1 kHz loop is native. All of it runs in the guard process."""
