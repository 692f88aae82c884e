# Double, duelling, distributional Q-learning, for discrete actions.
name: dqn
