"""Episodes to and from other projects' formats, and tools that check, merge, filter and show them."""
