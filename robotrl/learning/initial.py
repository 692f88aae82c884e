"""`init=RUN`: what a new run takes from an earlier one."""

from pathlib import Path

from robotrl.acting.evaluation import require_fit
from robotrl.agents.contracts import Agent, Policy
from robotrl.data.store import EpisodeStore
from robotrl.errors import UserError
from robotrl.learning.checkpoint import Progress, read_checkpoint
from robotrl.learning.starting import init_checkpoint
from robotrl.policies.folder import read_policy
from robotrl.spec import TaskSpec


def initial_policy(init: str, run: Path, spec: TaskSpec) -> Policy:
    if Path(init).expanduser().resolve() == run.resolve():
        raise UserError(
            f"{run} cannot start from itself. Leave init out to resume it, or set another run=DIR."
        )
    stored = read_policy(init)
    require_fit(stored, spec, init)
    return stored.policy


def take_over(init: str, agent: Agent, progress: Progress, fixed: tuple[str, ...]) -> None:
    """Its networks, critics, optimisers and statistics. Counters start again."""
    tensors, earlier = read_checkpoint(init_checkpoint(init))
    cure = "Leave that setting out, or let its policy guide a new agent with finetune.method=jsrl."
    for key in ("name", *fixed):
        if key in earlier.agent and earlier.agent[key] != progress.agent.get(key):
            setting = f"agent.{key}".removesuffix(".name")
            raise UserError(
                f"{init} has {setting}={earlier.agent[key]}, not {progress.agent.get(key)}. {cure}"
            )
    try:
        agent.load_state_dict(tensors)
    except RuntimeError:
        raise UserError(f"{init} does not fit this agent. {cure}") from None
    progress.observed = earlier.observed


def earlier_steps(init: str) -> Path | None:
    """The run's own store. That of a best checkpoint is one folder up."""
    folder = Path(init).expanduser()
    folder = folder.resolve().parent if (folder / "score.json").exists() else folder
    return folder if EpisodeStore.exists(folder) else None
