# DreamerV3 from 64 px images alone.
task: {name: dmc, id: cartpole-balance, pixels: true}
agent: {name: dreamer, size: small}
steps: 40000
