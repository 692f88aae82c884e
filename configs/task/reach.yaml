# Bring the tool to a goal. Runs on any arm.
name: reach
