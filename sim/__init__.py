"""Simulated robots and tasks, and adapters for Gymnasium and dm_control."""
