"""A run that is left alone ends at its limits, held, and calls for a person."""

import shlex
from contextlib import closing

import pytest

from robotrl.acting import supervisor, unattended
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.config.schema import AloneSettings
from robotrl.core.errors import UserError
from robotrl.core.protocols import StepResult
from support.actors import Constant, Script, actor_for, stamp_env
from support.commands import LAMP, TINY, refusal, result_of, succeed


@pytest.fixture
def call(tmp_path):
    return shlex.join(["sh", "-c", 'echo "$1" >> "$0"', str(tmp_path / "calls")])


def stopping_robot(*, recovers, **parts):
    """Its every third step is a protective stop."""
    env, steps = stamp_env(real=True), []
    step = env.step

    def stops(action):
        steps.append(result := step(action))
        if len(steps) % 3:
            return result
        env.interlock.reason = None if recovers else "reflex: $(bumped)"
        return StepResult(result.observation, 0, True, fault="reflex: $(bumped)", protective_stop=True)

    env.step = stops
    return (
        env,
        steps,
        actor_for(env, lambda: (Constant(0), 0), None, Seeds(0, "test"), enable_motion=True, **parts),
    )


def test_at_its_last_stop_the_robot_takes_no_further_step(call, tmp_path):
    env, steps, actor = stopping_robot(recovers=True, alone=AloneSettings(stops=2, call=call))
    with closing(actor.supervisor.unattended):
        actor.run(100)
    assert len(steps) == 6 and env.interlock.holds
    assert (tmp_path / "calls").read_text() == "the run has reached its limit of 2 stops\n"


def test_a_stop_that_nobody_clears_calls_once_with_its_cause_as_plain_text(call, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "UNATTENDED_PATIENCE_S", 0.05)
    _, steps, actor = stopping_robot(recovers=False, alone=AloneSettings(call=call))
    with pytest.raises(UserError, match="the robot stopped"), closing(actor.supervisor.unattended):
        actor.run(100)
    assert len(steps) == 3 and (tmp_path / "calls").read_text() == "the robot stopped: reflex: $(bumped)\n"


def test_a_real_robots_minutes_pass_while_it_waits(call, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "UNATTENDED_PATIENCE_S", 0.05)
    alone, nobody = AloneSettings(minutes=0.03, call=call), Script(kind="human")
    _, steps, actor = stopping_robot(recovers=False, alone=alone, operator=nobody)
    with closing(actor.supervisor.unattended):
        actor.run(100)
    waits, ends = (tmp_path / "calls").read_text().splitlines()
    assert len(steps) == 3 and "bumped" in waits and "alone.minutes=0.03" in ends


def test_a_long_wait_for_the_learner_calls_once(call, tmp_path, monkeypatch):
    monkeypatch.setattr(unattended, "LEARNER_PATIENCE_S", 0.05)
    sink, looks = DirectWriter(lambda records: None), iter(["no learner"] * 20)
    sink.blocked = lambda: next(looks, None)
    actor = actor_for(stamp_env(), None, sink, Seeds(0, "test"), alone=AloneSettings(call=call))
    with closing(actor.supervisor.unattended):
        actor.run(2)
    assert (tmp_path / "calls").read_text() == "the robot has been standing still: no learner\n"


def test_a_limit_saves_the_run_and_a_stored_call_runs_only_where_it_was_named(call, tmp_path, monkeypatch):
    run = f"run={tmp_path / 'run'}"
    assert "no program" in refusal(
        "train", *LAMP, *TINY, f"run={tmp_path / 'other'}", "alone.call=nothing-here"
    )
    assert result_of("train", *LAMP, *TINY, run, "alone.minutes=0.0245", f"alone.call={call}")["steps"] == 15
    assert "no program" in refusal("train", run, "alone.call=mistyped")
    assert (result := result_of("train", run))["steps"] == 30 and "alone.minutes" in result["limit"]
    monkeypatch.setenv("ROBOTRL_HOME", str(tmp_path / "another host"))
    assert "alone.call=null" in refusal("train", run)
    succeed("train", run, "alone.call=null")
    assert len((tmp_path / "calls").read_text().splitlines()) == 2
