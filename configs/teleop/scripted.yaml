# A script that demonstrates reach and pick_cube, and takes over when a policy stalls.
name: scripted
