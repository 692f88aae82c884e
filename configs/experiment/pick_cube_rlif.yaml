# The scripted operator's takeovers are the only reward, and there are no demonstrations.
task: pick_cube
teleop: scripted
rlif: true
steps: 6000
