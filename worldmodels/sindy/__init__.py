"""SINDy: sparse equations for a robot with few numbers, and planning in them."""
