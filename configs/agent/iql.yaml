# Implicit Q-learning, which never asks the value of an action that is not in the data.
name: iql
