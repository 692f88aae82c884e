# The keys of the terminal that runs the command.
name: keyboard
