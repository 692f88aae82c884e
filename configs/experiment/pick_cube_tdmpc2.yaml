# Under ten robot minutes with the scripted operator, resets included. Add demos=DIR, with 5 demonstrations.
task: pick_cube
teleop: scripted
agent: {name: tdmpc2, size: small}
steps: 3600
