"""Policies at rest: tensor files, the policy folder, and the public way to act with one."""
