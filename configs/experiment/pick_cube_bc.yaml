# Cloning alone, with no robot time beyond the demonstrations. Add demos=DIR.
task: pick_cube
agent: bc
steps: 0
