# Sparse equations that you can read, for a robot with few numbers. It plans in them.
name: sindy
