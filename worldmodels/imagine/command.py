"""Show whether a world model can be trusted."""

import argparse
import dataclasses
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from robotrl.cli.options import positive, refuse_words, robot_config
from robotrl.core.errors import UserError
from robotrl.core.files import set_aside
from robotrl.core.logging import log
from robotrl.core.specs import Array, TaskSpec

MAX_HORIZON = 1000
MAX_EPISODES = 1000
VIDEO_RATE_HZ = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run of a world model, or its policy folder")
    parser.add_argument(
        "--data", metavar="DIR", help="episodes that it has not trained on; default: simulate new ones"
    )
    parser.add_argument("--episodes", type=positive, default=3, metavar="N", help="default %(default)s")
    parser.add_argument(
        "--horizon", type=positive, default=15, metavar="N", help="decisions ahead; default %(default)s"
    )
    parser.add_argument("--seed", metavar="S", help="picks the new episodes' starts; default 0")
    parser.add_argument("--out", metavar="DIR", help="for the plot and the video; default RUN/imagine")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    refuse_words(arguments, ("steps",), "Use --episodes.")
    for flag, limit in (("horizon", MAX_HORIZON), ("episodes", MAX_EPISODES)):
        if getattr(arguments, flag) > limit:
            raise UserError(f"--{flag} can be at most {limit}. Lower it.")
    if arguments.data and (arguments.overrides or arguments.config):
        raise UserError("with --data nothing is simulated, so settings have no effect. Leave them out.")

    from robotrl.compile.cpu import torch_threads
    from robotrl.policies.folder import read_policy
    from robotrl.workflows import unseen
    from robotrl.workflows.starting import was_play
    from robotrl_worldmodels.imagine import forecasts, pictures

    stored = read_policy(arguments.run)
    policy, model = stored.policy, forecasts.forecaster(stored.policy)
    if model is None:
        raise UserError(
            f"{arguments.run} was trained with agent={stored.description.agent}, which learns no model. "
            "Train with agent=tdmpc2 or agent=dreamer."
        )
    with torch_threads(1):
        if arguments.data:
            episodes = unseen.recorded_episodes(arguments.run, stored, arguments.data, arguments.episodes)
        else:
            compose = partial(robot_config, arguments)
            episodes = unseen.simulated_episodes(arguments.run, stored, compose, arguments.episodes)
        episodes = [episode for episode in episodes if len(episode) > 1]
        if not episodes:
            raise UserError("no episode lasts two steps, so there is nothing to predict. Give longer ones.")
        every = (forecasts.Forecast(model, policy, episode) for episode in episodes)
        errors = forecasts.errors_by_horizon(every, arguments.horizon)
        if (reached := len(errors["reward"]["model"])) < arguments.horizon:
            log.info(f"the episodes are only long enough to look {reached} decisions ahead")
        if was_play(arguments.run) and len(errors) > 1:
            del errors["reward"]  # it has never seen the task's
        out = Path(arguments.out or Path(arguments.run) / "imagine").expanduser()
        out.mkdir(parents=True, exist_ok=True)
        set_aside(plot := out / "errors.png")
        pictures.plot_errors(errors, plot)
        frames = pictures.video_frames(forecasts.Forecast(model, policy, episodes[0]), arguments.horizon)
        video = _write_video(frames, out / "imagined.mp4", policy.spec)
    log.info(
        f"saved {plot}" + (f" and {video}" if video else ". This model has no decoder, so there is no video.")
    )
    equations = policy.summary()
    if not arguments.json:
        if equations:
            print(equations)
        print("\n".join(_verdict(name, curves) for name, curves in errors.items()))
    result = {"episodes": len(episodes), "errors": errors, "plot": str(plot), "video": video}
    return result | {"equations": equations.splitlines()} if equations else result


def _write_video(frames: Iterator[Array], path: Path, spec: TaskSpec) -> str | None:
    from robotrl.core.video import VideoWriter

    # Slowed down, as a clip lasts only a few steps.
    slow, written = dataclasses.replace(spec, rate_hz=VIDEO_RATE_HZ, action_repeat=1), None
    with closing(VideoWriter(path, slow)) as video:
        for frame in frames:
            video.add(frame.copy)
            written = str(path)
    return written


def _verdict(name: str, curves: dict[str, list[float]]) -> str:
    model, unchanged = curves["model"], curves["unchanged"]
    better = sum(ours < theirs for ours, theirs in zip(model, unchanged, strict=True))
    return (
        f'{name}: better than "nothing changes" at {better} of {len(model)} horizons. Error {model[0]:.3g} '
        f"against {unchanged[0]:.3g} one decision ahead, {model[-1]:.3g} against {unchanged[-1]:.3g} last."
    )
