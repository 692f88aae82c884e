"""Manipulation tasks. They use only the arm contracts, so they import without MuJoCo."""
