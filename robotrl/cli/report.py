import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="runs, or folders of runs such as a sweep's")
    parser.add_argument("--out", default="report", metavar="DIR", help="default %(default)s")
    parser.epilog = "example: robotrl report runs/sweep --out report"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.reports.report import write_report

    result = write_report(arguments.runs, arguments.out)
    if not arguments.json:
        print(f"{result['page']}\nbeside it: {', '.join(result['files'])}")
    return result
