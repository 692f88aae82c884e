# A Franka FR3 in MuJoCo.
name: sim
