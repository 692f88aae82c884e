# Any Gymnasium env: task.id=Pendulum-v1, or task.id=module:Id for your own.
name: gym
