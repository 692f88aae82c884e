"""A Crazyflie under direct control of its rotor speeds. See docs/quadrotor.md."""
