import argparse
import re
from pathlib import Path
from typing import Any

from robotrl.core.errors import UserError

PRECISIONS = ["float32", "int8"]
TARGETS = ["cortex-m4", "cortex-m0plus", "riscv32"]
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def byte_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,10}(?:\.\d{1,6})?) ?(?:([km])i?)?b?", text.strip().lower(), re.ASCII)
    size = int(float(found[1]) * _UNITS[found[2] or ""]) if found else 0
    if not size:
        raise argparse.ArgumentTypeError(f"needs a size such as 16KB, 1MB or 20000, not {text!r}")
    return size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", nargs="?", metavar="RUN", help="a run, a policy folder or a classifier")
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="a .h, a .onnx, or a .zip for Arduino; default policy.h",
    )
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="default %(default)s")
    parser.add_argument("--prefix", default="policy", help="starts every C name; default %(default)s")
    parser.add_argument("--target", choices=TARGETS, help="also build for it, and measure it in QEMU")
    parser.add_argument("--flash", type=byte_size, metavar="SIZE", help="refuse to need more, as in 64KB")
    parser.add_argument("--ram", type=byte_size, metavar="SIZE", help="refuse to need more, as in 2KB")
    parser.add_argument("--data", metavar="DIR", help="episodes that calibrate int8; default the run's own")
    parser.add_argument("--learn", action="store_true", help="write a header that goes on learning")
    parser.add_argument("--client", action="store_true", help="with no RUN: write a board's serial client")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.export.exporting import Request, describe, export
    from robotrl.workflows.export_learner import describe_learner, export_client, export_learner

    request = Request(arguments.prefix, arguments.precision, arguments.target, arguments.flash, arguments.ram)
    out = Path(arguments.out or ("robotrl_client.h" if arguments.client else "policy.h")).expanduser()
    data = Path(arguments.data).expanduser() if arguments.data else None
    if arguments.client:
        if arguments.policy or arguments.learn or data or request != Request():
            raise UserError(
                "the client is the same for every run, and gets its weights later. Give only --out."
            )
        result, text = export_client(out), f"wrote {out}"
    elif not arguments.policy:
        raise UserError("no run is named. Name one, or give --client.")
    elif arguments.learn:
        if data:
            raise UserError("--data calibrates int8, which cannot learn. Leave it out.")
        text = describe_learner(result := export_learner(Path(arguments.policy).expanduser(), out, request))
    else:
        text = describe(result := export(Path(arguments.policy).expanduser(), out, request, data))
    if not arguments.json:
        print(text)
    return result
