"""Latent models, planners, and the agents built on them."""
