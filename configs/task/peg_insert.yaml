# Put a peg into a hole with 1 mm of clearance, from cameras and the wrench.
name: peg_insert
