"""`record`: the operator demonstrates, and every step is stored as it is taken."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from robotrl.acting.actor import Actor, Identity
from robotrl.acting.rig import open_rig
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import patient, writer_for
from robotrl.arms.env import ArmEnv
from robotrl.config.schema import Config
from robotrl.console.opening import desk_for, open_console
from robotrl.data.inspection import summarise, tally_store
from robotrl.data.store import EpisodeStore
from robotrl.errors import UserError
from robotrl.files import lock_folder
from robotrl.messages import say
from robotrl.signals import Stop


def record(
    config: Config, episodes: int, folder: Path, stop: Stop, *, enable_motion: bool = False, linger: int = 0
) -> dict[str, Any]:
    """Records until `folder` holds that many finished episodes, so the same command resumes."""
    if (folder / "checkpoint.safetensors").exists():
        raise UserError(f"{folder} is a training run. Record into another folder.")
    with ExitStack() as stack:
        rig = stack.enter_context(open_rig(config, demonstrating=True))
        if linger and not isinstance(getattr(rig.env, "unwrapped", rig.env), ArmEnv):
            raise UserError(
                f"{rig.env.spec.name} cannot go on after its end, as an arm can. Leave --linger out."
            )
        stack.enter_context(lock_folder(folder, "pass another --out"))
        store = stack.enter_context(
            EpisodeStore.for_writing(folder, rig.env.spec, rig.origin, durable=rig.real)
        )
        store.require_sound()
        desk = desk_for(config.options, rig)
        if desk and not rig.operator:
            desk.only_operator()
        before = tally_store(store)
        finished = before.finished_episodes
        if finished:
            say(f"{folder} already holds {finished} finished episodes")
        commit, queue_s = patient(store.append, stop), config.options.writer_queue_s
        with closing(writer_for(commit, rig.env.spec, queue_s, real=rig.real)) as writer:
            actor = Actor(
                rig.env,
                None,
                writer,
                Seeds(config.options.seed, "record", first=before.starts),
                operator=rig.operator,
                identity=lambda: Identity(str(config.name("robot"))),
                stop=stop,
                enable_motion=enable_motion,
                desk=desk,
                linger=linger,
            )
            stack.enter_context(
                open_console(config.options, "record", rig.env.spec, actor.tally, desk, store=store)
            )
            while finished < episodes and (outcome := actor.episode()) and outcome.end:
                finished = before.finished_episodes + actor.tally.finished_episodes
                ending = "success" if outcome.end.success else outcome.end.reason.replace("_", " ")
                say(f"{finished}/{episodes} episodes: {ending} after {outcome.decisions} steps")
        store.sync()
        return summarise(store)
