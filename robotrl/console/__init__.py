"""The operator's console: one web page on this host."""
