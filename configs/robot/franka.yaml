# A Franka arm, through libfranka. Needs robot.host=ADDRESS.
name: franka
