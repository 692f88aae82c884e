# Coarse-to-fine Q-learning, with no actor. agent.sequence above 1 makes it CQN-AS.
name: cqn
