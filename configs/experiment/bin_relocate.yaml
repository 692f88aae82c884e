# Both directions from state, with no resets and the scripted operator. Add demos=DIR, with 20 demonstrations.
task: bin_relocate
teleop: scripted
steps: 6000
