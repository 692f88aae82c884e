# A Crazyflie that learns to hover by setting its rotor speeds, in simulation.
name: quadrotor
