"""`eval A B`: policies take turns on the same starts. The episodes are stored, and so it resumes."""

import hashlib
import itertools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from robotrl.acting.recorder import Identity
from robotrl.acting.review import require_typed_answers
from robotrl.acting.seeds import Seeds
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config, Options
from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import count, log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.stats import sign_test
from robotrl.envs.protocols import reset_free, turns_of
from robotrl.evaluation.ranking import rank_offline
from robotrl.learning.devices import choose_device
from robotrl.policies.folder import StoredPolicy, read_policy, require_fit
from robotrl.policies.tensor_files import checksum
from robotrl.storage.inspection import store_stats
from robotrl.storage.outcome import Outcome
from robotrl.storage.run_stats import RunStats
from robotrl.storage.scoring import Scores
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.acting import open_actor
from robotrl.workflows.env_bundle import EnvBundle, open_envs
from robotrl.workflows.evaluate import counts_in_evaluation, summarise
from robotrl.workflows.judge import judge_name
from robotrl.workflows.planning import prepare_to_act

_NOTE = "comparison"
Trial = tuple[int, str]  # a start's seed, and a policy's name


class Terms(msgspec.Struct):
    """All that must stay the same for episodes to count together."""

    policies: dict[str, str]
    seed: int
    confirm: bool
    classifier: str | None
    task_and_robot: dict[str, Any]


class _Turn(Seeds):
    """The trial that is being run. Its start is given again for as long as it has to be repeated."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def next(self) -> int:
        return self.trial[0]


def compare(
    policies: dict[str, StoredPolicy],
    config: Config,
    episodes: int,
    stop: Stop,
    *,
    out: str | None,
    confirm: bool,
    enable_motion: bool,
) -> dict[str, Any]:
    options, terms = config.options, _terms(policies, config, confirm)
    with torch_threads(options.threads), open_envs(config) as bundle, ExitStack() as stack:
        spec = bundle.env.spec
        for name, stored in policies.items():
            require_fit(stored, spec, name)
            prepare_to_act(stored.policy, options, bundle, episodes * (spec.horizon or 1), stored.version)
        if (turns := turns_of(bundle.env)) and turns.alternates:
            raise UserError(
                "comparing, --out and --confirm need starts that repeat, and with no resets none does. "
                "Set task.turns=forward, or backward."
            )
        if reset_free(bundle.env):
            raise UserError(
                f"comparing, --out and --confirm need starts that repeat, and {spec.name} is never reset. "
                "Evaluate each policy by itself. `robotrl run --out` stores episodes."
            )
        if confirm and not options.serves_console and not bundle.has_person:
            require_typed_answers()
        digest = hashlib.sha256(msgspec.json.encode(terms, order="sorted")).hexdigest()[:8]
        folder = Path(out).expanduser() if out else Path("runs") / f"eval-{spec.slug}-{digest}"
        trials = _trials(list(policies), options.seed, episodes)
        stack.enter_context(lock_folder(folder, "pass another --out"))
        store = stack.enter_context(_open_store(folder, bundle, terms))
        stats = store_stats(store)

        def missing() -> list[Trial]:
            done = _counted(list(stats.ended.values()), confirm)
            return [trial for trial in trials if trial not in done]

        left = missing()
        if len(left) < len(trials):
            log.info(f"{folder} already holds {len(trials) - len(left)} episodes. Another --out starts anew.")
        turn = _Turn(trials[0])
        line = ProgressLine(lambda: f"finished {len(trials) - len(left)}/{len(trials)} episodes", len(trials))
        with open_actor(
            "eval",
            options,
            bundle,
            lambda: (policies[turn.trial[1]].policy, policies[turn.trial[1]].version),
            store,
            turn,
            stop,
            explore=False,
            identity=lambda: Identity(str(config.name("robot")), policy=turn.trial[1]),
            enable_motion=enable_motion,
            after_step=lambda: line.refresh(len(trials) - len(left)),
            stats=stats,
        ) as actor:
            while left:
                turn.trial = left[0]
                if (outcome := actor.episode()) is None:
                    break
                if confirm and outcome.decisions and _counted([outcome], confirm=False):
                    number = len(trials) - len(left) + 1
                    actor.supervisor.confirm(outcome, f"did episode {number} of {len(trials)} succeed?")
                # The operator may have discarded an earlier episode meanwhile, which then runs again.
                left = missing() if options.serves_console or not _counted([outcome], confirm) else left[1:]
        line.finish()
        report = _report(store_stats(store), trials, terms, spec.rate_hz)
        return report | {"out": str(folder), "judge": judge_name(config, confirm=confirm)}


def compare_offline(
    names: list[str], options: Options, data: str, reward: str | None, updates: int | None
) -> dict[str, Any]:
    """Ranks the policies on stored episodes, with no robot."""
    policies = {name: read_policy(name) for name in names}
    deadline_s = None if options.planning_ms is None else options.planning_ms / 1000
    with torch_threads(options.threads):
        for stored in policies.values():
            if stored.policy.plans:
                stored.policy.prepare(choose_device(options.device), deadline_s, bool(options.compile))
        return rank_offline(policies, data, reward, options.seed, updates)


def _terms(policies: dict[str, StoredPolicy], config: Config, confirm: bool) -> Terms:
    weights = {name: f"{checksum(stored.policy.state_dict()):08x}" for name, stored in policies.items()}
    origin = msgspec.json.decode(msgspec.json.encode(config.resolved("task", "robot")))
    return Terms(weights, config.options.seed, confirm, config.options.classifier, origin)


def _open_store(folder: Path, bundle: EnvBundle, terms: Terms) -> EpisodeStore:
    if EpisodeStore.exists(folder):
        with EpisodeStore(folder) as store:
            before, used = store.note(_NOTE, Terms), store.record_count() or (folder / "policy").exists()
        if before is None and used:
            raise UserError(f"{folder} holds a run or a recording. Pass another --out.")
        for name, weights in before.policies.items() if before else ():
            if terms.policies.get(name, weights) != weights:
                raise UserError(
                    f"the weights of {name} have changed since {folder} was begun. Pass another --out."
                )
        for field in Terms.__struct_fields__ if before else ():
            if getattr(before, field) != getattr(terms, field):
                raise UserError(
                    f"{folder} holds an evaluation that differs in its {field.replace('_', ' ')}. "
                    "Pass another --out, or run it as before."
                )
    store = bundle.open_store(folder)
    store.keep_note(_NOTE, terms)
    return store


def _trials(names: list[str], seed: int, episodes: int) -> list[Trial]:
    """The starts of a plain `eval`. Who goes first rotates, so that drift and wear favour nobody."""
    seeds, trials = Seeds(seed, "eval"), []
    for index in range(episodes):
        start, first = seeds.next(), index % len(names)
        trials += [(start, name) for name in names[first:] + names[:first]]
    return trials


def _counted(outcomes: list[Outcome], confirm: bool) -> dict[Trial, Outcome]:
    return {
        (outcome.seed, str(outcome.policy)): outcome
        for outcome in outcomes
        if counts_in_evaluation(outcome) and (outcome.labelled or not confirm or not outcome.decisions)
    }


def _report(stats: RunStats, trials: list[Trial], terms: Terms, rate_hz: float | None) -> dict[str, Any]:
    """Only over the starts that every policy has had."""
    ended = [*stats.ended.values(), *(o for o in stats.unfinished.values() if o.decisions)]
    done, names = _counted(ended, terms.confirm), list(terms.policies)
    starts = [seed for seed in dict(trials) if all((seed, name) in done for name in names)]
    counted = {id(outcome) for outcome in done.values()}
    results, pairs = [], []
    scores = {name: Scores(done[seed, name] for seed in starts) for name in names}
    lowest = min(own.lowest_return for own in scores.values())
    for name in names:
        scores[name].lowest_return = lowest
        redone = sum(outcome.policy == name and id(outcome) not in counted for outcome in ended)
        summary = summarise(scores[name], rate_hz)
        results.append({"policy": name, **summary, "uncounted_episodes": redone})
    judged = any(result["success_rate"] is not None for result in results)
    for first, second in itertools.combinations(names, 2) if judged else ():
        leads = [
            done[seed, first].autonomous_success - done[seed, second].autonomous_success for seed in starts
        ]
        wins = [leads.count(1), leads.count(-1)]
        pairs.append({"policies": [first, second], "only_successes": wins, "p_value": sign_test(*wins)})
    return {"episodes": len(starts), "policies": results, "pairs": pairs}


def describe_comparison(report: dict[str, Any]) -> str:
    if not report["episodes"]:
        return "no start was tried by every policy"
    counts = ["takeovers", "stops", "invalid"]
    rows = [["policy", "success", "95% interval", *counts, "cycle time", "peak force", "return", "uncounted"]]
    for result in report["policies"]:
        cells = [
            ("{:.0%}", result["success_rate"]),
            ("{0[0]:.0%} to {0[1]:.0%}", result["success_interval"]),
            ("{}", result["takeovers"]),
            ("{}", result["protective_stops"]),
            ("{}", result["invalid_episodes"]),
            ("{:.1f} s", result["cycle_time_s"]),
            ("{:.0f} N", result["peak_force_n"]),
            ("{:.2f}", result["return_mean"]),
            ("{}", result["uncounted_episodes"]),
        ]
        rows.append(
            [result["policy"], *("-" if value is None else form.format(value) for form, value in cells)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    for pair in report["pairs"]:
        (first, second), (wins, losses) = pair["policies"], pair["only_successes"]
        verdict = "unlikely to be chance" if pair["p_value"] < 0.05 else "which chance could explain"
        lines.append(
            f"only {first} succeeded {wins} times, and only {second} {losses}: "
            f"p = {pair['p_value']:.2g}, {verdict}"
        )
    head = f"unassisted, over {count(report['episodes'], 'start')}"
    return "\n".join([head, *lines, f"the episodes are in {report['out']}"])
