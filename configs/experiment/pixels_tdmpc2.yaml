# TD-MPC2 from 64 px images alone.
task: {name: dmc, id: cartpole-balance, pixels: true}
agent: {name: tdmpc2, size: small}
steps: 40000
