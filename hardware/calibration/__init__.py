"""`robotrl calibrate`: from poses captured at a button press to a task's YAML file."""
