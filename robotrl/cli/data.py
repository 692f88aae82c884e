import argparse
from pathlib import Path
from typing import Any

from robotrl.errors import UserError

_ACTIONS = """actions:
  info DIR               count episodes and steps
  verify DIR             check every record of a run, a recording or a spool
  repair DIR --out NEW   save all that is intact, leaving DIR as it is
  backup DIR --out NEW   copy a run, also while it trains"""
# The flags that each action takes. One that takes --out needs it.
_FLAGS = {"info": (), "verify": (), "repair": ("out", "like"), "backup": ("out",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, _ACTIONS
    parser.add_argument("action", choices=list(_FLAGS), metavar="ACTION")
    parser.add_argument("folder", metavar="DIR", help="a run or a recording")
    parser.add_argument("--out", metavar="NEW", help="a folder that does not exist yet")
    parser.add_argument("--like", metavar="DIR", help="other episodes of the same task")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.data.inspection import inspect_folder
    from robotrl.data.repair import back_up, repair

    action = arguments.action
    for flag in ("out", "like"):
        if getattr(arguments, flag) is not None and flag not in _FLAGS[action]:
            raise UserError(f"`data {action}` takes no --{flag}. See `robotrl data --help`.")
    if "out" in _FLAGS[action] and not arguments.out:
        raise UserError(f"`data {action}` writes a new folder. Name it with --out.")
    if action == "repair":
        result = repair(arguments.folder, arguments.out, arguments.like)
    elif action == "backup":
        result = back_up(arguments.folder, arguments.out)
    else:
        result = inspect_folder(arguments.folder, check=action == "verify")
    if action == "verify" and any((folder := Path(arguments.folder).expanduser()).glob("**/*.safetensors")):
        from robotrl.learning.inspection import weight_faults

        faults = result["faults"] + weight_faults(folder)
        result |= {"ok": not faults, "faults": faults}
    if not arguments.json:
        for key, value in result.items():
            if key == "faults":
                print("\n".join(value) or "no damage found")
            elif key != "ok" and value is not None:
                print(f"{key.replace('_', ' ')}: {round(value, 1) if isinstance(value, float) else value}")
    return result
