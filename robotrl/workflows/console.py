"""Starts a command's console, if it was asked for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from robotrl.acting.console_input import ConsoleInput
from robotrl.config.schema import Options
from robotrl.console.comparing import Asker
from robotrl.console.state import ConsoleState, Link
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec
from robotrl.envs.protocols import Previewed
from robotrl.envs.wrappers import unwrapped
from robotrl.storage.figures import Ledger
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.env_bundle import EnvBundle

if TYPE_CHECKING:
    from robotrl.rewards.live import LiveReward


def console_input_for(options: Options, bundle: EnvBundle) -> ConsoleInput | None:
    """Beside a script the page cannot steer, so that no person's steps are ever stored as scripted."""
    if not options.serves_console:
        return None
    env = unwrapped(bundle.env)
    return ConsoleInput(
        may_steer=not bundle.batch and (bundle.operator is None or bundle.has_person),
        needs_enable=bundle.real,
        sensors=env.preview if bundle.real and isinstance(env, Previewed) else None,
    )


@contextmanager
def open_console(
    options: Options,
    command: str,
    spec: TaskSpec,
    stats: RunStats,
    console_input: ConsoleInput | None,
    *,
    link: Callable[[], Link] | None = None,
    store: EpisodeStore | None = None,
    ledger: Ledger | None = None,
    goal: int | None = None,
    reward: "LiveReward | None" = None,
    questions: Asker | None = None,
) -> Iterator[None]:
    """Figures and episodes come from `ledger`, or else from `stats`, which also gives the live view.

    With no `store`, the newest episodes are played from memory. `goal` is a number of finished episodes.
    """
    if console_input is None or not options.serves_console:
        yield
        return
    from robotrl.console.server import ConsoleServer

    with ExitStack() as stack:
        # A connection of its own, so that browsing never holds up a commit.
        reader = stack.enter_context(EpisodeStore(store.folder)) if store else None
        state = ConsoleState(
            command,
            spec,
            stats,
            console_input,
            link=link,
            store=reader,
            ledger=ledger,
            goal=goal,
            questions=reward.questions if reward else questions,
            is_suspect=reward.is_suspect if reward else None,
        )
        server = stack.enter_context(closing(ConsoleServer(state, console_input, options.console_port)))
        log.info(f"the console is at {server.url}")
        try:
            yield
        except Exception:
            console_input.farewell, state.failed = "the run has failed. Its terminal says why.", True
            raise
        console_input.close()
