"""The `robotrl` command. Each module here is one subcommand, with `add_arguments` and `run`."""
