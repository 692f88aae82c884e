import pytest

from robotrl.core import cores


@pytest.mark.parametrize(("usable", "left", "free"), [(2, 2.0, True), (2, 1.5, False), (1, 2.0, False)])
def test_a_second_core_is_borrowed_only_while_others_leave_it(usable, left, free, monkeypatch):
    times = iter([(-2.0, 0.0), (-1.0, left)])
    monkeypatch.setattr(cores, "usable_cores", lambda: usable)
    monkeypatch.setattr(cores.SecondCore, "_times", lambda _: next(times))
    assert cores.SecondCore().is_free() == free
