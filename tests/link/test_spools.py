"""Several actors in one folder leave several spools. Each goes to its own run."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from robotrl.core.signals import Stop
from robotrl.storage.spool import Spool, peek
from robotrl.workflows.spools import open_spool
from support.commands import succeed
from support.links import deliver, keys_of, learner, stored_keys
from support.stamps import SPEC, episode_records

RIG = SimpleNamespace(spec=SPEC, real=False, origin={})


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(number):
    return Path(f"spools/{SPEC.slug}-{number}")


def leave_unsent(address, run, number):
    with learner(address, Path(run)):
        deliver(address, folder(number))
    with closing(Spool(folder(number), SPEC, durable=False)) as spool:
        spool.append(records := episode_records(number, 3))
    return keys_of(records)


def restart(address, run, **options):
    with (
        learner(address, Path(run)),
        closing(open_spool(None, RIG, address, Stop(), limit_gb=1, **options)) as spool,
    ):
        return spool.folder


@pytest.mark.parametrize("accept_store", [False, True])
def test_every_waiting_spool_goes_to_its_own_run_and_to_no_other(address, accept_store):
    first = leave_unsent(address, "a", 1)
    others = leave_unsent(address, "b", 2) + leave_unsent(address, "b", 10)
    assert restart(address, "b", accept_store=accept_store) == folder(2)
    assert stored_keys(Path("b")) == others and peek(folder(1))[1]
    assert restart(address, "a") == folder(1)
    assert stored_keys(Path("a")) == first


def test_a_spool_in_use_is_left_to_its_actor(address):
    leave_unsent(address, "a", 1)
    second = leave_unsent(address, "a", 2)
    with closing(Spool(folder(1), SPEC, durable=False)):
        assert restart(address, "a") == folder(2)
    assert stored_keys(Path("a")) == second


def test_a_restored_run_gets_its_steps_back_from_every_spool(address):
    sent = leave_unsent(address, "a", 1) + leave_unsent(address, "a", 2)
    succeed("data", "backup", "a", "--out", "backup")
    restart(address, "a")
    restart(address, "backup", accept_store=True)
    assert stored_keys(Path("backup")) == sent
