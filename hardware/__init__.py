"""Drivers for arms, cameras and input devices."""
