# Push a cube onto a target.
name: push_cube
