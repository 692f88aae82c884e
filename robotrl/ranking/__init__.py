"""`eval --offline`: ranks policies on stored episodes, with no robot."""
