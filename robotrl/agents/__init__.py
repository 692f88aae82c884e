"""Model-free agents, and the parts that every agent shares."""
