import pytest

from robotrl_hardware.safety.ticks import Ticks


def run(thinking_s, restart_before=None):
    """When each period ended, and how late its command was. Every sleep lasts 1 ms too long."""
    now = [100.0]

    def sleep(seconds):
        now[0] += seconds + 0.001

    ticks, ends, lates = Ticks(lambda: now[0], sleep), [], []
    for index, seconds in enumerate(thinking_s):
        if index == restart_before:
            ticks.restart()
        now[0] += seconds
        ticks.note_command()
        lates.append(ticks.wait(0.1))
        ends.append(now[0] - 100.0)
    return ends, lates


def test_work_and_long_sleeps_do_not_stretch_the_period():
    ends, lates = run([0.0] + [0.03] * 999)
    assert ends[-1] == pytest.approx(100.001)
    assert lates == pytest.approx([0.0] + [0.031] * 999)


def test_missed_ticks_are_reported_and_not_made_up_for():
    ends, lates = run([0.0, 0.25, 0.0])
    assert ends == pytest.approx([0.101, 0.401, 0.501])
    assert lates == pytest.approx([0.0, 0.251, 0.001])


def test_a_pause_between_episodes_is_not_lateness():
    ends, lates = run([0.0, 7.05], restart_before=1)
    assert lates == [0.0, 0.0] and ends[1] == pytest.approx(0.101 + 7.05 + 0.101)


def test_with_a_lead_commands_leave_on_their_ticks_however_long_the_policy_takes_within_it():
    now = [0.0]
    ticks = Ticks(lambda: now[0], lambda seconds: now.__setitem__(0, now[0] + seconds))
    sent, lates = [], []
    for policy_s in (0.0, 0.0005, 0.0018, 0.005, 0.001):
        now[0] += policy_s
        ticks.note_command()
        sent.append(now[0])
        lates.append(ticks.wait(0.01, lead_s=0.002))
    assert sent == pytest.approx([0, 0.01, 0.02, 0.033, 0.04])
    assert lates == pytest.approx([0, 0, 0, 0.003, 0])
