"""The settings that a run does not need to be given: its own, or those of its `init` or its data."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robotrl.config.compose import compose, given_layers
from robotrl.config.origin import trained_with
from robotrl.config.schema import Config
from robotrl.config.settings import parse_value, to_values
from robotrl.config.stored import is_run, read_stored, run_holding, run_of
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.storage.answers import IN_A_RUN
from robotrl.storage.store import EpisodeStore


def compose_learning(
    words: Sequence[str] = (),
    config_file: str | None = None,
    values: Sequence[Mapping[str, Any]] = (),
    *,
    default_run: str | None = None,
) -> Config:
    """As `compose`. A run that exists keeps its stored settings, and what the user gave goes on top.

    A run's own config.yaml resumes the folder that it lies in, unless `run` names another.
    """
    source = run_of(config_file)
    own_file = None if source else config_file
    base = read_stored(source) if source else {}
    run = named_run(words, config_file, values) or default_run
    if run and is_run(run):
        base = read_stored(run) | base
    if "agent" in base:
        base["agent"] = _as_trained(base["agent"])
    if to_values(base.get("online")) is False:
        # Offline, the stored robot is the one that recorded the data.
        base = {key: value for key, value in base.items() if key != "robot"} | trained_with(to_values(base))
    config = compose(words, own_file, base=base, values=values)
    if not base and (inherited := _inherited(config)):
        config = compose(words, own_file, base=inherited, values=values)
    return dataclasses.replace(config, options=dataclasses.replace(config.options, run=run))


def named_run(
    words: Sequence[str], config_file: str | None, values: Sequence[Mapping[str, Any]] = ()
) -> str | None:
    """Found before the other settings are checked, since those may make sense only with the stored ones."""
    named = [layer["run"] for layer in given_layers(words, config_file, values) if "run" in layer]
    run = parse_value(str | None, named[-1], "run") if named else None
    if run and "${" in run:
        return compose(words, config_file, values=values).options.run
    return run or (str(source) if (source := run_of(config_file)) else None)


def _as_trained(agent: dict[str, Any]) -> dict[str, Any]:
    """A setting that is newer than the run stays off, whatever a new run's defaults would choose."""
    name = parse_value(str | None, agent.get("name"), "agent.name")
    fields = dataclasses.fields(registry.load("agent", name)) if name else ()
    return {f.name: to_values(f.default) for f in fields if f.default is not dataclasses.MISSING} | agent


def _between_play_and_task(agent: dict[str, Any]) -> dict[str, Any]:
    """The two have other defaults, so only the networks' shape and what was chosen carry over."""
    kind = registry.load("agent", agent["name"])
    defaults, at_play = _as_trained({"name": agent["name"]}), to_values(kind.AT_PLAY)
    return {
        key: value
        for key, value in agent.items()
        if key in ("name", *kind.FIXED)
        or value not in (defaults.get(key), at_play.get(key, defaults.get(key)))
    }


def _inherited(config: Config) -> dict[str, Any]:
    options = config.options
    if not options.init:
        if options.reward == "explore" and "agent.name" not in config.explicit:
            return {"agent": {"name": "tdmpc2"}}
        if options.online or not options.demos:
            return {}
        with EpisodeStore(options.demos) as store:
            return trained_with(store.origin)
    from robotrl.learning.checkpoint import read_checkpoint
    from robotrl.policies.folder import find_policy, read_description

    base = trained_with(read_description(find_policy(options.init)).origin)
    if options.finetune.method == "jsrl":
        return base
    _, progress = read_checkpoint(init_checkpoint(options.init))
    base["agent"] = _as_trained(progress.agent)
    if progress.reward != options.reward:
        base["agent"] = _between_play_and_task(base["agent"])
    goes_on_cloning = "agent.name" in config.explicit and config.name("agent") == "bc"
    if progress.agent["name"] == "bc" and options.online and not goes_on_cloning:
        # Cloning never sees a reward, so rlpd takes over the policy, in the shape that it has.
        shape = (*registry.load("agent", "bc").FIXED, "encoder_weights")
        base["agent"] = {"name": "rlpd"} | {
            key: progress.agent[key] for key in shape if key in progress.agent
        }
    stored = read_stored(run) if (run := run_holding(options.init)) else {}
    if weights := stored.get("agent", {}).get("encoder_weights"):
        base["agent"] = {**base["agent"], "encoder_weights": weights}
    if run and to_values(stored.get("reward_model")):
        base["reward_model"] = str(run / IN_A_RUN)
    if options.finetune.method == "rlpd" and "demos" not in config.given:
        demos = progress.demos and stored.get("demos", progress.demos)
        base |= {"demos": demos, "demos_reward": progress.demos_reward}
    return base


def was_play(init: str | None) -> bool:
    run = run_holding(init) if init else None
    return run is not None and to_values(read_stored(run).get("reward")) == "explore"


def init_checkpoint(init: str) -> Path:
    path = Path(init).expanduser() / "checkpoint.safetensors"
    if not path.is_file():
        raise UserError(
            f"{init} holds a policy but no checkpoint, so training cannot go on from it. Name its run, or "
            "let it guide a new agent with finetune.method=jsrl."
        )
    return path
