# A latent model with no decoder, and MPPI planning in it. `size` picks its preset.
name: tdmpc2
