import argparse
from typing import Any

from robotrl.messages import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("token", nargs="*", help="on the robot's host: what the learner's host printed")
    parser.add_argument("--name", help="on the learner's host: what to call this robot host's key")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.link import keys

    folder = keys.keys_folder()
    if arguments.token:
        keys.accept_token("".join(arguments.token))
        say("paired. Now run `robotrl actor --learner HOST:5555` here.")
        return {"keys": str(folder)}
    token = keys.issue_token(arguments.name)
    if keys.actor_keys() is None:
        # A learner with keys asks them of every actor, also of those on its own host.
        keys.accept_token(keys.issue_token("this-host"))
    say("Paste this command on the robot's host. It holds a secret key, so send it only over a safe channel.")
    if not arguments.json:
        print(f"robotrl pair {token}")
    say("Then start the learner here with `robotrl learner --bind 0.0.0.0:5555`.")
    return {"command": f"robotrl pair {token}", "keys": str(folder)}
