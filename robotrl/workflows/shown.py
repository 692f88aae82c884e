"""Settings that a task takes from a demonstration, such as a race's checkpoints."""

from dataclasses import replace

from robotrl.config.schema import Config
from robotrl.core.errors import UserError
from robotrl.envs.protocols import IsShown
from robotrl.storage.episodes import located_episodes
from robotrl.storage.store import EpisodeStore


def as_shown(config: Config) -> Config:
    """They then travel with the run and its policy, which need the demonstration no more."""
    task = config.task_settings()
    if not (isinstance(task, IsShown) and (wanted := task.needs_showing)):
        return config
    name, demos = config.name("task"), config.options.demos
    cure = f"Run `robotrl record task={name} --teleop NAME --episodes 1 --out DIR`, and add demos=DIR."
    if not demos:
        raise UserError(f"task={name} must first be shown {wanted}. {cure}")
    with EpisodeStore(demos) as store:
        episodes = (located.episode for located in located_episodes(store, images=False))
        episode = next((episode for episode in episodes if episode.success), None)
        if episode is None or store.spec.name != name:
            raise UserError(f"{demos} does not hold {wanted} of task={name}, from start to finish. {cure}")
    values = (config.groups["task"] or {}) | task.shown(episode.observations)
    return replace(config, groups=config.groups | {"task": values})
