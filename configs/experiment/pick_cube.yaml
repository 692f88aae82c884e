# Ten minutes of motion with the scripted operator. Add demos=DIR, with 20 demonstrations.
task: pick_cube
teleop: scripted
steps: 6000
