# SAC with prior data, a LayerNorm critic ensemble, n-step returns and a cloning term.
name: rlpd
