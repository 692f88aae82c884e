"""Two hosts, each with its own network, disk and clock: one for the learner, and one for four actors."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from robotrl.link import keys
from support.commands import TINY, wait_for
from support.faults import oracle
from support.faults.network import Cable
from support.namespaces import Namespace

LEARNER_HOST, ROBOT_HOST = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{LEARNER_HOST}:5555"
PATIENCE_S = 120
_SETTINGS = (*TINY, "agent.update_ratio=0.2", "checkpoint_interval_s=0.3", "log_interval=10")
_SETTINGS += ("replay.capacity=50000",)


class Host:
    def __init__(self, folder, name, without):
        self.namespace, self.disk = Namespace(), folder / name
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", name, self.disk], check=True)
        self._clock = (folder / f"{name}.clock").open("wb", buffering=0)
        self.jump_clock(0)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]]),
            "LD_PRELOAD": str(folder / "clock_jump.so"),
            "CLOCK_JUMP": self._clock.name,
        }
        command = self.namespace.command(sys.executable, "-m", "support.faults.launcher", without)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._launcher = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)

    def jump_clock(self, seconds):
        os.pwrite(self._clock.fileno(), seconds.to_bytes(8, sys.byteorder, signed=True), 0)

    def ask(self, **request):
        print(json.dumps(request), file=self._launcher.stdin, flush=True)
        return json.loads(self._launcher.stdout.readline())

    def close(self):
        os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.communicate()
        self.namespace.close()
        subprocess.run(["umount", "--lazy", self.disk], check=True)


class Command:
    def __init__(self, host, log, *words, **environment):
        self._host, self.log, self._status = host, log, None
        self.pid = host.ask(words=list(map(str, words)), log=str(log), environment=environment)

    @property
    def status(self):
        if self._status is None:
            self._status = self._host.ask(pid=self.pid)
        return self._status

    @property
    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def signal(self, number):
        if self.status is None:
            os.kill(self.pid, number)

    def wait(self):
        wait_for(lambda: self.status is not None, PATIENCE_S)
        return self.status


class Lab:
    def __init__(self, folder, without):
        self._folder, self._numbers = folder, itertools.count(1)
        source = Path(__file__).with_name("clock_jump.c")
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-o", folder / "clock_jump.so", source, "-ldl"], check=True
        )
        (info := folder / "diary-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: diary\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[robotrl.tasks]\ndiary = support.faults.task:DiarySettings\n")
        os.environ["ROBOTRL_HOME"] = str(folder / "home")
        self._tokens = [keys.issue_token() for _ in range(4)]
        self.box, self.robots = Host(folder, "box", without), Host(folder, "robots", without)
        self.cable = Cable({LEARNER_HOST: self.box.namespace, ROBOT_HOST: self.robots.namespace})
        self.run, self.trap = self.box.disk / "run", folder / "trap"

    @contextmanager
    def training(self):
        """A new run, which is stopped cleanly at the end."""
        for path in (*self.box.disk.iterdir(), *self.robots.disk.iterdir()):
            shutil.rmtree(path)
        self.history, self.commands, self.lives = [], [], []
        # Stamps that were seen in a spool; that damage took from a spool; and that it took from the store.
        self.spooled, self.destroyed, self.to_refill = set(), set(), set()
        # What a process may say as it exits, for the faults of this round.
        self.excuses = set()
        self.start_learner()
        self.actors = [None] * 4
        for number in range(4):
            self.start_actor(number)
        self.recover()
        # From here on, a learner that resumes at 0 updates has lost its training.
        wait_for(self._both_checkpoints_are_trained, PATIENCE_S)
        yield
        for command in list(self.actors):
            self._stop_actor(command)
        self.learner.signal(signal.SIGTERM)
        assert self.learner.wait() == 0

    def command(self, host, *words, **environment):
        log = self._folder / f"{next(self._numbers)}-{words[0]}.log"
        self.commands.append(Command(host, log, *words, **environment))
        return self.commands[-1]

    def start_learner(self, run=None):
        words = ("learner", "--bind", ADDRESS, f"run={run or self.run}", *_SETTINGS)
        self.learner = self.command(self.box, *words, TRAP=str(self.trap))

    def spool(self, number):
        return self.robots.disk / f"spool{number}"

    def start_actor(self, number, *flags):
        life = oracle.Life(next(self._numbers), number, number < 2, self._folder)
        task = ("task=diary", f"task.life={life.id}", f"task.diary={life.diary}", f"task.real={life.real}")
        words = ("actor", "--learner", ADDRESS, "--spool", self.spool(number), "--enable-motion", *flags)
        life.command = self.command(self.robots, *words, *task, ROBOTRL_TOKEN=self._tokens[number])
        self.actors[number] = life.command
        self.lives.append(life)

    def recover(self):
        """Does what each message asks, until every actor's new steps are stored and training moves."""
        marks = {life.actor: stamps[-1] for life in self.lives if (stamps := life.stamps())}
        updates, trained, deadline = self._updates(), False, time.monotonic() + PATIENCE_S
        while True:
            assert time.monotonic() < deadline, "training did not resume"
            self._restart_what_exited()
            before, updates = updates, self._updates()
            trained |= updates > before
            actors = {life.id: life.actor for life in self.lives}
            newest = oracle.newest_stamps(self.run)
            heard = {actors[stamp[0]] for stamp in newest if stamp > marks.get(actors[stamp[0]], ())}
            if trained and len(heard) == 4 and all(c.status is None for c in (self.learner, *self.actors)):
                self.excuses.clear()
                return
            time.sleep(0.1)

    def post_mortem(self):
        logs = [f"--- {command.log.name}\n{command.output[-1200:]}" for command in self.commands[-9:]]
        return "\n".join([*logs, f"faults so far: {self.history}"])

    def close(self):
        self.box.close()
        self.robots.close()

    def _stop_actor(self, command):
        number = self.actors.index(command)
        command.signal(signal.SIGTERM)
        assert command.wait() == 0
        if "steps wait in" in command.output.splitlines()[-1]:
            self.start_actor(number, "steps=0")
            assert self.actors[number].wait() == 0

    def _restart_what_exited(self):
        for command in (self.learner, *self.actors):
            if command.status is None:
                continue
            message = command.output.splitlines()[-1] if command.status > 0 else ""
            killed, excused = command.status == -signal.SIGKILL, any(text in message for text in self.excuses)
            assert killed or (command.status == 2 and excused), f"{command.log.name} ended: {message}"
            if command is self.learner:
                self.start_learner()
            else:
                accept = "--accept-store" in message and "--accept-store" in self.excuses
                self.start_actor(self.actors.index(command), *["--accept-store"] * accept)

    def _both_checkpoints_are_trained(self):
        older = self.run / "checkpoint.previous.safetensors"
        return older.exists() and b'"updates":0,' not in older.read_bytes().replace(b"\\", b"").replace(
            b" ", b""
        )

    def _updates(self):
        with suppress(OSError, IndexError):
            return int(
                re.findall(rb'"updates": (\d+),', (self.run / "metrics.jsonl").read_bytes()[-2000:])[-1]
            )
        return 0
