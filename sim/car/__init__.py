"""A small car on a walled circuit."""
