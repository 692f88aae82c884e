"""TD-MPC2: a latent model with no decoder, and short-horizon planning in it."""
