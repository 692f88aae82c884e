# TD3 that keeps near the data's actions, in the actor's loss and in the critics' target.
name: rebrac
actor_penalty: 0.3
critic_penalty: 0.01
actor_learning_rate: 1.0e-3
