# The default agent on Gymnasium's pendulum.
task: {name: gym, id: Pendulum-v1}
steps: 5000
