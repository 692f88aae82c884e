"""The learner: replay, updates, checkpoints and metrics, in lockstep or behind a socket."""
