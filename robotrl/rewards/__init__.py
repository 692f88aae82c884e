"""Success classifiers: fitted on recorded episodes, and then the reward of a task."""
