"""What a device's buttons do about outcomes: veto, confirm, linger, and free stuck turns."""

import dataclasses

import pytest

from robotrl.acting import gate
from robotrl.acting.actor import Actor
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.arms.turns import Turns
from robotrl.contracts import OperatorInput
from robotrl.data.records import Label, Start, Step
from robotrl.errors import UserError
from support.actors import Constant, Script, run, stamp_env

IDLE, SUCCESS, FAILURE = OperatorInput(), OperatorInput(success=True), OperatorInput(failure=True)


def ending_at_the_second_step(env, success, probability=None):
    step = env.step

    def ending(action):
        result = step(action)
        last = result.observation["state"][1] == 2
        outcome = {
            "reward": float(last and success),
            "terminated": bool(last),
            "success": bool(last and success),
        }
        return dataclasses.replace(result, **outcome, success_probability=probability)

    env.step = ending
    return env


@pytest.mark.parametrize("probability", [0.9, None])
def test_a_press_during_the_next_reset_vetoes_a_classifiers_success_and_nothing_else(probability):
    # A person is polled before and after each reset.
    operator = Script(between=[IDLE, IDLE, IDLE, FAILURE], kind="human")
    events = run(ending_at_the_second_step(stamp_env(), True, probability), Constant(0), 4, operator=operator)
    labels = [(event.success, event.positions) for event in events if isinstance(event, Label)]
    assert labels == ([(False, (2,))] if probability else [])
    assert [event.reward for event in events if isinstance(event, Step)] == [0, 1, 0, 1]


def test_confirming_waits_for_a_button_with_the_robot_held():
    env, operator = ending_at_the_second_step(stamp_env(real=True), False), Script(kind="human")
    parts = env, lambda: (Constant(0), 0), DirectWriter(lambda records: None), Seeds(0, "test")
    actor = Actor(*parts, operator=operator, enable_motion=True)
    outcome = actor.episode()
    operator.between = [IDLE, IDLE, SUCCESS]
    actor.confirm(outcome, "it")
    assert env.interlock.holds and outcome.autonomous_success and not operator.between


def test_the_success_button_lingers_too():
    events = run(stamp_env(), Constant(0), 5, operator=Script({3: SUCCESS}), linger=2)
    assert [(e.reward, e.terminated) for e in events[1:-1]] == [(1, False), (2, False), *[(1, True)] * 3]
    assert events[-1].success


def stuck_robot():
    env = ending_at_the_second_step(stamp_env(real=True), False)
    env.turns, reset = Turns("alternate", stuck_after=2), env.reset
    env.reset = lambda seed: (env.turns.stuck and env.turns.restart(), reset(seed))[1]
    return env


def test_a_real_robot_that_is_stuck_both_ways_waits_for_enable():
    operator = Script(between=[IDLE] * 9 + [OperatorInput(enable=True)], kind="human")
    events = run(stuck_robot(), Constant(0), 6, operator=operator, enable_motion=True)
    assert [event.manual_reset for event in events if isinstance(event, Start)] == [False, False, True]
    assert not operator.between


def test_with_nobody_there_it_ends_and_says_why(monkeypatch):
    monkeypatch.setattr(gate, "UNATTENDED_PATIENCE_S", 0.05)
    with pytest.raises(UserError, match="both directions are stuck"):
        run(stuck_robot(), Constant(0), 6, enable_motion=True)
