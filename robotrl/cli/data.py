import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "verify"], help="verify also checks every record")
    parser.add_argument("folder", metavar="DIR", help="a run or a recording")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.data.inspection import inspect_folder

    result = inspect_folder(arguments.folder, check=arguments.action == "verify")
    if not arguments.json:
        for key, value in result.items():
            if key == "faults":
                print("\n".join(value) or "no damage found")
            elif key != "ok" and value is not None:
                print(f"{key.replace('_', ' ')}: {round(value, 1) if isinstance(value, float) else value}")
    return result
