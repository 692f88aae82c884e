import argparse
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="RUN", help="a run, or a policy folder")
    parser.add_argument("--out", default="policy.h", metavar="FILE", help="default %(default)s")
    parser.add_argument("--precision", choices=["float32"], default="float32")
    parser.add_argument("--prefix", default="policy", help="starts every C name; default %(default)s")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.export.exporting import describe, export_header

    result = export_header(
        Path(arguments.policy).expanduser(), Path(arguments.out).expanduser(), arguments.prefix
    )
    if not arguments.json:
        print(describe(result))
    return result
