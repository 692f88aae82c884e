# A puck finds its way round a wall to a goal.
name: maze
