"""The episode store, the actor's spool, and replay."""
