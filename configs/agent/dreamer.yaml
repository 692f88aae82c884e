# A recurrent latent model, with an actor and a critic trained in imagination. `size` picks its preset.
name: dreamer
