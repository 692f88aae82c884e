"""Real rclpy, in a Python of its own, and in a network namespace that has only loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import yaml

from robotrl.config.settings import parse_named
from support.namespaces import Namespace

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / ".venv-ros2" / "bin" / "python"
NEWEST_PYTHON = ROOT / ".venv-ros2-newest" / "bin" / "python"
EXAMPLES = ROOT / "examples" / "ros2"
# The robot and the tests share a busy computer, so only a long silence is a fault.
PATIENT = {"late_s": 1.0, "silent_s": 10.0, "stale_s": 10.0}
OVERRIDES = [
    "robot.connect_s=60",
    "writer_queue_s=20",
    *(f"robot.watchdog.{key}={value}" for key, value in PATIENT.items()),
]
_MAIN = "import sys; from robotrl.cli.main import main; sys.exit(main())"
# By default, a node that misses another's first announcements waits 3 s for the next.
_QUICK_DISCOVERY = """<profiles xmlns="http://www.eprosima.com">
<participant profile_name="tests" is_default_profile="true"><rtps><builtin><discovery_config>
<leaseAnnouncement><sec>0</sec><nanosec>300000000</nanosec></leaseAnnouncement>
</discovery_config></builtin></rtps></participant></profiles>"""


def wait_for(condition, what, timeout_s=90.0):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Process:
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(command, stdout=output, stderr=output, **options)

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition, what):
        def check():
            running = self.popen.poll() is None
            result = condition()
            assert result or running, f"it ended before {what}:\n{self.output}"
            return result

        return wait_for(check, what)

    def finish(self, number=None):
        if number:
            self.popen.send_signal(number)
        return self.popen.wait(180)


class Peer:
    """Calls the methods of `Peer` in ros2_peer.py."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, order):
        def ask(*arguments, **options):
            print(json.dumps([order, arguments, options]), file=self._process.stdin, flush=True)
            reply = self._process.stdout.readline()
            assert reply, "the ROS 2 peer died: see stderr"
            return json.loads(reply)

        return ask


class Network:
    """Ends all that it has started when it is closed."""

    def __init__(self, folder):
        assert PYTHON.exists(), "rclpy is missing: run scripts/setup-ros2-venv"
        self.folder = folder
        self._namespace = Namespace()
        self._started = []
        (folder / "fastdds.xml").write_text(_QUICK_DISCOVERY)
        # robotrl finds ROS's Python by this command, as it does after sourcing an install.
        (command := folder / "ros-bin" / "ros2").parent.mkdir()
        command.write_text(f"#!{PYTHON}\n")
        command.chmod(0o755)
        self._environment = {
            "PATH": f"{command.parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            # Shared memory would cross the namespace.
            "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",
            "FASTDDS_DEFAULT_PROFILES_FILE": str(folder / "fastdds.xml"),
            "OMP_NUM_THREADS": "1",
        }

    def python(self, *words):
        log = self.folder / f"process-{len(self._started)}.log"
        command = self._namespace.command(sys.executable, "-P", *words)
        process = Process(command, log, stdin=subprocess.DEVNULL, env=self._environment, cwd=self.folder)
        self._started.append(process.popen)
        return process

    def robotrl(self, *words):
        return self.python("-c", _MAIN, *words)

    def simulator(self, *words):
        process = self.robotrl("ros2-sim", *words)
        process.wait_until(lambda: "Publishing" in process.output, "the simulator's start")
        return process

    def peer(self):
        command = self._namespace.command(PYTHON, "-I", Path(__file__).with_name("ros2_peer.py"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._started.append(subprocess.Popen(command, env=self._environment, **pipes))
        return Peer(self._started[-1])

    def write_map(self, values):
        path = self.folder / f"map-{time.monotonic_ns()}.yaml"
        path.write_text(yaml.safe_dump(values, sort_keys=False))
        return path

    def robot(self, topic_map, **settings):
        path = self.write_map(topic_map) if isinstance(topic_map, dict) else topic_map
        values = {"name": "ros2", "map": str(path), "connect_s": 60, "slow_episodes": 0, **settings}
        return parse_named("robot", {**values, "watchdog": PATIENT}, "robot")

    @contextlib.contextmanager
    def guards(self):
        """Guard processes that this process starts meanwhile live in the namespace."""
        with (
            mock.patch.object(sys, "executable", self._namespace.python(self.folder, sys.executable)),
            mock.patch.dict(os.environ, self._environment, clear=True),
        ):
            yield

    def build(self, task, topic_map, **settings):
        with self.guards():
            return contextlib.closing(
                parse_named("task", task, "task").build(self.robot(topic_map, **settings))
            )

    def close(self):
        for process in self._started:
            process.send_signal(signal.SIGKILL)
            process.communicate()
        self._namespace.close()
