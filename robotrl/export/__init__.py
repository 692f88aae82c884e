"""Policies as C source."""
