# DreamerV3 on a task of the four-task score. Pick another with task.id=.
task: {name: dmc, id: cartpole-swingup}
agent: {name: dreamer, size: small}
steps: 50000
