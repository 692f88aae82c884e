"""A microcontroller that runs the policy itself, and streams its steps over a serial line."""
