"""The faults. Each is a context: it strikes on entry, and what can heal does so on exit."""

import random
import shutil
import signal
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from support.commands import wait_for
from support.faults import oracle
from support.faults.lab import PATIENCE_S, Lab

FAULTS = {}
# Longer than an actor waits for a reply, so that it gives up and sends again.
PAST_A_TIMEOUT_S = 3.6
_EVERY_PROCESS = ("learner", "actor", "box disk", "robots disk")


@dataclass
class Weather:
    lab: Lab
    rng: random.Random

    def wait(self, longest_s):
        time.sleep(self.rng.uniform(0, longest_s))

    @contextmanager
    def lasting(self):
        """Briefly, or long enough for the other side to notice."""
        until = time.monotonic() + self.rng.choice([0.3, 1.0, PAST_A_TIMEOUT_S])
        yield
        time.sleep(max(0, until - time.monotonic()))


def fault(*needs):
    def register(function):
        FAULTS[function.__name__] = injection = contextmanager(function)
        injection.needs = set(needs)

    return register


def kill(command):
    command.signal(signal.SIGKILL)
    command.wait()


def kill_actor(lab, number):
    kill(lab.actors[number])
    with tempfile.TemporaryDirectory() as copy:
        for path in lab.spool(number).glob("spool.sqlite*"):
            shutil.copy(path, copy)
        lab.spooled |= set(oracle.stamps_of(oracle.rows(Path(copy, "spool.sqlite"))))


@contextmanager
def stopped(command):
    command.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        command.signal(signal.SIGCONT)


@fault("learner")
def killed_learner(weather):
    kill(weather.lab.learner)
    if weather.rng.random() < 0.3:  # and again while it starts
        weather.lab.start_learner()
        weather.wait(0.4)
        kill(weather.lab.learner)
    yield
    weather.lab.start_learner()


@fault("actor")
def killed_actor(weather):
    lab, number = weather.lab, weather.rng.randrange(4)
    kill_actor(lab, number)
    if weather.rng.random() < 0.3:
        lab.start_actor(number)
        weather.wait(0.4)
        kill_actor(lab, number)
    yield
    lab.start_actor(number)


@fault("learner")
def stopped_learner(weather):
    with stopped(weather.lab.learner), weather.lasting():
        yield


@fault("actor")
def stopped_actor(weather):
    with stopped(weather.rng.choice(weather.lab.actors)), weather.lasting():
        yield


@fault("learner", "box disk")
def learner_stopped_in_a_checkpoint(weather):
    spring_trap(weather, signal.SIGSTOP)
    yield
    time.sleep(PAST_A_TIMEOUT_S)
    weather.lab.learner.signal(signal.SIGCONT)


@fault("learner", "box disk")
def learner_killed_in_a_checkpoint(weather):
    spring_trap(weather, signal.SIGKILL)
    weather.lab.learner.wait()
    yield


def spring_trap(weather, number):
    trap = weather.lab.trap
    trap.with_suffix(".new").write_text(f"{int(number)} {weather.rng.randrange(12)}")
    trap.with_suffix(".new").replace(trap)
    wait_for(lambda: not trap.exists(), PATIENCE_S)


@contextmanager
def cable(weather, **condition):
    wire = weather.lab.cable
    before = {name: getattr(wire, name) for name in condition}
    vars(wire).update(condition)
    with weather.lasting():
        yield
    vars(wire).update(before)


@fault("cut")
def partition(weather):
    with cable(weather, cut=True):
        yield


@fault("loss")
def packet_loss(weather):
    with cable(weather, loss=0.2):
        yield


@fault("delay")
def delay(weather):
    with cable(weather, delay_s=0.2):
        yield


@fault("clock")
def clock_jump(weather):
    host = weather.rng.choice([weather.lab.box, weather.lab.robots])
    host.jump_clock(weather.rng.choice([-1, 1]) * weather.rng.choice([5, 3600, 400 * 86400]))
    yield


@contextmanager
def filled(weather, disk):
    weather.lab.excuses.add("space")
    with (disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(1 << 20))
    with weather.lasting():
        yield
    (disk / "ballast").unlink()


@fault("box disk")
def full_learner_disk(weather):
    with filled(weather, weather.lab.box.disk):
        yield


@fault("robots disk")
def full_actor_disk(weather):
    with filled(weather, weather.lab.robots.disk):
        yield


@fault(*_EVERY_PROCESS, "cut")
def learner_on_another_run(weather):
    lab, other = weather.lab, weather.lab.box.disk / "other"
    kill(lab.learner)
    lab.start_learner(other)
    assert [actor.wait() for actor in lab.actors] == [2] * 4
    kill(lab.learner)
    assert not oracle.rows(other / "episodes.sqlite"), "steps went to another run"
    shutil.rmtree(other)
    lab.excuses.add("has another run")
    yield


def damaged(content, rng, torn, inside=b""):
    """A bit flips `inside` if it is given, and anywhere if not."""
    content = bytearray(content)
    place = content.index(inside) + rng.randrange(len(inside)) if inside else rng.randrange(len(content))
    if not torn:
        content[place] ^= 1 << rng.randrange(8)
    elif rng.random() < 0.5:
        del content[place:]
    else:
        start = place - place % 4096
        content[start : start + 4096] = bytes(len(content[start : start + 4096]))
    return bytes(content)


def damage_and_repair(weather, host, path, torn):
    """Checks that `verify` finds it, and that `repair` saves each record whose bytes are still there."""
    lab, rng = weather.lab, weather.rng
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    before, whole = oracle.rows(path), path.read_bytes()
    aimed = [row[-1] for row in before[-200:] if row[-1] in whole] if rng.random() < 0.7 else []
    path.write_bytes(content := damaged(whole, rng, torn, rng.choice(aimed) if aimed else b""))
    try:
        readable = oracle.rows(path) == before
    except (sqlite3.Error, UnicodeError):
        readable = False
    found = lab.command(host, "data", "verify", path.parent).wait()
    assert found == 1 or (readable and found == 0), "verify missed the damage"
    out = path.parent.with_name("repaired")
    repair = lab.command(host, "data", "repair", path.parent, "--out", out)
    # Only its actor knows the task of a spool that has lost it.
    assert repair.wait() == 0 or "Start its actor" in repair.output
    assert path.read_bytes() == content, "repair changed the original"
    hit = {row for row in before if row[0] not in content or row[-1] not in content}
    lost = set(before) - set(oracle.rows(out / path.name)) if out.exists() else hit
    # The edge of the damage may fall in a row's header, which is not searched for.
    unexplained = [row for row in lost - hit if oracle.stamps_of([row])]
    assert len(unexplained) <= 1 and (torn or len(lost) <= 1), f"repair dropped {len(lost)} records"
    lab.excuses.add("--accept-store")
    return out, set(oracle.stamps_of(lost))


def damage_store(weather, torn):
    lab = weather.lab
    kill(lab.learner)
    repaired, lost = damage_and_repair(weather, lab.box, lab.run / "episodes.sqlite", torn)
    lab.to_refill |= lost
    shutil.rmtree(lab.run)
    repaired.rename(lab.run)
    assert lab.command(lab.box, "data", "verify", lab.run).wait() == 0


def damage_spool(weather, torn):
    """The damaged spool stays in place, for its actor to mend."""
    lab, number = weather.lab, weather.rng.randrange(4)
    with stopped(lab.learner):
        time.sleep(0.6)
        kill_actor(lab, number)
    repaired, lost = damage_and_repair(weather, lab.robots, lab.spool(number) / "spool.sqlite", torn)
    lab.destroyed |= lost
    shutil.rmtree(repaired, ignore_errors=True)


def damage_checkpoint(weather, torn):
    lab, path = weather.lab, weather.lab.run / "checkpoint.safetensors"
    kill(lab.learner)
    content = whole = path.read_bytes()
    while content == whole:
        content = damaged(whole, weather.rng, torn)
    # Inside a save, it and its predecessor are one file.
    path.unlink()
    path.write_bytes(content)
    assert lab.command(lab.box, "data", "verify", lab.run).wait() == 1, "verify missed the damage"


def _register_damage(name, damage, torn):
    def inject(weather):
        damage(weather, torn)
        yield

    inject.__name__ = f"{'torn' if torn else 'bit_flipped'}_{name}"
    fault(*_EVERY_PROCESS)(inject)


for _name, _damage in {"store": damage_store, "spool": damage_spool, "checkpoint": damage_checkpoint}.items():
    for _torn in (False, True):
        _register_damage(_name, _damage, _torn)
