import argparse
import re
from pathlib import Path
from typing import Any

from robotrl.cli.options import positive
from robotrl.core.errors import UserError
from robotrl.core.logging import log

_ACTIONS = """actions:
  info DIR                   count episodes and steps
  show DIR [--episode N]     list episodes or steps; --out draws one as .png, or films it as .mp4
  check DIR                  flag idle stretches, saturated actions, frozen frames, gaps and NaNs
  verify DIR                 check every record of a run, a recording or a spool
  repair DIR --out NEW       save all that is intact, leaving DIR as it is
  backup DIR --out NEW       copy a run, also while it trains
  discard DIR --episodes N   leave episodes out of training and of all figures; `restore` takes that back
  veto DIR --episodes N      count episodes as failures; `grant` counts them as successes
  merge DIR... --out NEW     join episodes of one task
  filter DIR --out NEW       keep those that pass --success, --clean and the like
  import SOURCE --out NEW    from lerobot, minari, rosbag, hdf5 or csv; task=NAME or --like gives its task
  export DIR --out NEW       to lerobot, minari or csv"""
_CONDITIONS = ("success", "failure", "clean", "min_steps", "min_return", "episodes")
_REVIEWS = ("discard", "restore", "veto", "grant")
_SETTING = re.compile(r"(task[\w.]*|robot[\w.]*|experiment)=")
# The flags that each action takes.
_FLAGS: dict[str, tuple[str, ...]] = {
    "info": (),
    "show": ("episode", "out", "reward"),
    "check": (),
    "verify": (),
    "repair": ("out", "like"),
    "backup": ("out",),
    **dict.fromkeys(_REVIEWS, ("episodes",)),
    "merge": ("out",),
    "filter": ("out", "reward", "trim_pauses", *_CONDITIONS),
    "import": ("out", "format", "map", "like", "robot", "config", "units", "calibration", "partial"),
    "export": ("out", "format", "reward", "units", "calibration"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, _ACTIONS
    parser.add_argument("action", choices=list(_FLAGS), metavar="ACTION")
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run or a recording")
    parser.add_argument("--out", metavar="NEW", help="a folder that does not exist yet")
    parser.add_argument("--format", metavar="NAME", help="lerobot, minari, rosbag, hdf5 or csv")
    parser.add_argument("--map", metavar="FILE", help="what the source's columns or topics mean")
    parser.add_argument("--like", metavar="DIR", help="other episodes of the same task")
    parser.add_argument(
        "--partial", action="store_const", const=True, help="import what is whole of an interrupted recording"
    )
    parser.add_argument("--reward", metavar="NAME", help="use this layer of `robotrl reward label`")
    parser.add_argument("--episode", type=positive, metavar="N", help="counted from 1")
    arm = parser.add_argument_group("LeRobot's data of an SO-101")
    arm.add_argument("--robot", choices=["so101"], help="import it as demonstrations for this robot")
    arm.add_argument("--config", metavar="FILE", help="the actor's file of settings, with its cameras")
    arm.add_argument(
        "--units", choices=["degrees", "normalized"], help="of its joints; normalized is -100 to 100"
    )
    arm.add_argument("--calibration", metavar="FILE", help="LeRobot's calibration file of the follower")
    keep = parser.add_argument_group("filter keeps episodes")
    outcome = keep.add_mutually_exclusive_group()
    outcome.add_argument("--success", action="store_const", const=True, help="that succeeded")
    outcome.add_argument("--failure", action="store_const", const=True, help="that did not")
    keep.add_argument("--clean", action="store_const", const=True, help="in which `check` finds nothing")
    keep.add_argument("--trim-pauses", action="store_const", const=True, help="without their zero actions")
    keep.add_argument("--min-steps", type=positive, metavar="N", help="of at least N steps")
    keep.add_argument("--min-return", type=float, metavar="R", help="whose return is at least R")
    keep.add_argument("--episodes", metavar="1-10,15", help="by the numbers that `show` gives")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    action = arguments.action
    for flag in sorted({flag for flags in _FLAGS.values() for flag in flags} - set(_FLAGS[action])):
        if getattr(arguments, flag) is not None:
            raise UserError(
                f"`data {action}` takes no --{flag.replace('_', '-')}. See `robotrl data --help`."
            )
    if "out" in _FLAGS[action] and action != "show" and not arguments.out:
        raise UserError(f"`data {action}` writes a new folder. Name it with --out.")
    settings = [word for word in arguments.folders if action == "import" and _SETTING.match(word)]
    folders = [word for word in arguments.folders if word not in settings]
    settings += [f"robot={arguments.robot}"] if arguments.robot else []
    if len(folders) != 1 and action != "merge":
        raise UserError(
            f"`data {action}` takes one folder or file, not {len(folders)}. See `robotrl data --help`."
        )
    result = _convert(arguments, folders, settings) or _inspect(arguments, folders[0])
    if not arguments.json:
        _print(result)
    return result


def _convert(arguments: argparse.Namespace, folders: list[str], settings: list[str]) -> dict[str, Any] | None:
    action, out = arguments.action, arguments.out
    if action in ("import", "export"):
        from robotrl.datasets.exporting import export_data
        from robotrl.datasets.so101_units import Units
        from robotrl.workflows.import_data import import_data

        kind, units = arguments.format, Units(arguments.units, arguments.calibration)
        if action == "export":
            return export_data(folders[0], kind, out, arguments.reward, units)
        return import_data(
            folders[0],
            settings,
            kind,
            arguments.map,
            out,
            arguments.like,
            units,
            arguments.config,
            bool(arguments.partial),
        )
    if action in ("merge", "filter"):
        from robotrl.datasets.selection import Filter, filter_episodes, merge

        success = True if arguments.success else False if arguments.failure else None
        limits = arguments.min_steps, arguments.min_return, arguments.episodes
        wanted = Filter(
            success, *limits, bool(arguments.clean), arguments.reward, bool(arguments.trim_pauses)
        )
        return merge(folders, out) if action == "merge" else filter_episodes(folders[0], wanted, out)
    if action in _REVIEWS:
        from robotrl.datasets.reviewing import review

        return review(folders[0], action, arguments.episodes)
    if action in ("repair", "backup"):
        from robotrl.storage.repair import back_up, repair

        if action == "backup":
            return back_up(folders[0], out)
        result = repair(folders[0], out, arguments.like)
        for fault in _weight_faults(Path(out).expanduser()):
            log.warning(f"warning: repair mends only episodes, and {fault}")
        return result
    return None


def _inspect(arguments: argparse.Namespace, folder: str) -> dict[str, Any]:
    from robotrl.datasets.checks import check_folder
    from robotrl.datasets.showing import show
    from robotrl.storage.inspection import inspect_folder

    if arguments.action == "show":
        return show(folder, arguments.episode, arguments.out, arguments.reward)
    if arguments.action == "check":
        return check_folder(folder)
    result, path = inspect_folder(folder, check=arguments.action == "verify"), Path(folder).expanduser()
    if arguments.action == "verify":
        faults = result["faults"] + _weight_faults(path)
        result |= {"ok": not faults, "faults": faults}
    return result


def _weight_faults(path: Path) -> list[str]:
    # Only a folder with weights is worth importing torch for.
    if not ((path / "policy").exists() or any(path.glob("*.safetensors"))):
        return []
    from robotrl.learning.inspection import weight_faults

    return weight_faults(path)


def _print(result: dict[str, Any]) -> None:
    from robotrl.datasets.showing import table

    for key, value in result.items():
        if key == "faults":
            print("\n".join(value) or "no damage found")
        elif key in ("rows", "findings"):
            print(table(value) or ("no episodes" if key == "rows" else "nothing found"))
        elif key != "ok" and value not in (None, []):
            text = "; ".join(value) if isinstance(value, list) else value
            print(f"{key.replace('_', ' ')}: {round(text, 2) if isinstance(text, float) else text}")
