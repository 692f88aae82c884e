# TD3, with n-step returns and LayerNorm critics.
name: td3
