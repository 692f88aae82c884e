# A board that runs the policy itself, through the client of `export --client`. Needs robot.port=PORT.
name: serial
