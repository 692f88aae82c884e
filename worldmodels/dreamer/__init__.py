"""DreamerV3: a recurrent latent model, and an actor and a critic trained in its imagination."""
