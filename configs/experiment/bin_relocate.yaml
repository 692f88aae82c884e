# Both directions from state, with no resets and the scripted operator. Add demos=DIR, with 20 demonstrations.
task: bin_relocate
teleop: scripted
steps: 6000
agent: {hidden: [256, 256], batch_size: 256, target_rate: 0.01, target_critics: 2}
