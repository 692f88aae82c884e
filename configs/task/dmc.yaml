# Any task of the DeepMind Control suite: task.id=cartpole-swingup.
name: dmc
