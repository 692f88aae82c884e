"""Small policies that learn to act like larger ones."""
