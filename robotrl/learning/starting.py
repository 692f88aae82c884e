"""Settings that a run inherits: from the run that it starts from, or from the data that it trains on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robotrl.config.compose import compose
from robotrl.config.origin import trained_with
from robotrl.config.schema import Config
from robotrl.data.store import EpisodeStore
from robotrl.errors import UserError


def compose_learning(
    words: Sequence[str] = (), config_file: str | None = None, values: Sequence[Mapping[str, Any]] = ()
) -> Config:
    """As `compose`, with what is inherited under all that the user gave."""
    config = compose(words, config_file, values=values)
    options, base = config.options, dict[str, Any]()
    if options.init:
        from robotrl.learning.checkpoint import read_checkpoint
        from robotrl.policies.folder import find_policy, read_description

        base = trained_with(read_description(find_policy(options.init)).origin)
        if options.finetune.method != "jsrl":
            _, progress = read_checkpoint(init_checkpoint(options.init))
            base["agent"] = progress.agent
            if options.finetune.method == "rlpd" and "demos" not in config.given:
                base |= {"demos": progress.demos, "demos_reward": progress.demos_reward}
    elif not options.online and options.demos:
        with EpisodeStore(options.demos) as store:
            base = trained_with(store.origin)
    return compose(words, config_file, base=base, values=values) if base else config


def init_checkpoint(init: str) -> Path:
    path = Path(init).expanduser() / "checkpoint.safetensors"
    if not path.is_file():
        raise UserError(
            f"{init} holds a policy but no checkpoint, so training cannot go on from it. Name its run, or "
            "let it guide a new agent with finetune.method=jsrl."
        )
    return path
