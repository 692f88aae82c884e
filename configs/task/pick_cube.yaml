# Lift a cube by 10 cm, in simulation.
name: pick_cube
