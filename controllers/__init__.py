"""Poses, impedance control and limits: pure maths, with no I/O and no torch."""
