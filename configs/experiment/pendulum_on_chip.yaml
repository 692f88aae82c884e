# An untrained TD3 agent whose learning fits 256 KB, for `export --learn`. It has RLtools' sizes.
task: {name: gym, id: Pendulum-v1}
agent: {name: td3, hidden: [64, 64], batch_size: 100}
steps: 0
