"""What runs in a compiling process: a tape becomes a graph, is rewritten, and is built."""
