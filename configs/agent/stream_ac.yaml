# One update from each step, with no replay. `export --learn` runs the same on a chip.
name: stream_ac
