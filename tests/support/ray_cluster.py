"""A real Ray cluster of two nodes, in a network namespace that leads nowhere else."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.commands import wait_for
from support.namespaces import Namespace, tool

HEAD, WORKER = "10.78.0.1", "10.78.0.2"
ADDRESS = f"{HEAD}:6379"
_LOOKS_UP_ROUTES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


class Cluster:
    def __init__(self, namespace, folder):
        self.namespace, self.folder, self.nodes = namespace, folder, {}
        # Ray asks the cloud's metadata service who hosts it, unless this file says so.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.environment = {
            **os.environ,
            "HOME": str(folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # And this keeps it from finding its own address by looking up a route to a public one.
            _LOOKS_UP_ROUTES: "0",
            "RAY_TMPDIR": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "2000",
        }

    def start_node(self, host, cpus, *words):
        subprocess.run(self.namespace.command(tool("ip"), "addr", "add", host, "dev", "lo"), check=True)
        ray, log = Path(sys.executable).with_name("ray"), self.folder / f"{host}.log"
        words += (f"--node-ip-address={host}", f"--num-cpus={cpus}", "--object-store-memory=80000000")
        own = {"TEST_NODE": f"{self.folder}/{host}", "PYTHONUNBUFFERED": "1"}
        # A node that joins needs it, and looks up the route to the head.
        own[_LOOKS_UP_ROUTES] = str(int(host != HEAD))
        with log.open("w") as output:
            self.nodes[host] = subprocess.Popen(
                self.namespace.command(ray, "start", "--block", *words),
                env={**self.environment, **own},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.nodes[host].poll())
        assert self.nodes[host].poll() is None, log.read_text()

    def processes(self, host):
        """Ray's workers leave their node's process group, but keep its environment."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"TEST_NODE={self.folder}/{host}".encode() in path.read_bytes().split(b"\0"):
                    found.append(int(path.parent.name))
        return found

    def kill_node(self, host):
        for pid in self.processes(host):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.nodes.pop(host).wait()


@contextmanager
def two_nodes():
    with ExitStack() as stack:
        # A short name, since Ray puts sockets in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        cluster = Cluster(stack.enter_context(Namespace()), folder)
        # A process that renames itself would otherwise overwrite its environment.
        cluster.environment["SPT_NOENV"] = "1"
        stack.callback(lambda: [cluster.kill_node(host) for host in list(cluster.nodes)])
        cluster.start_node(HEAD, 2, "--head", "--include-dashboard=false", "--disable-usage-stats")
        cluster.start_node(WORKER, 1, f"--address={ADDRESS}")
        yield cluster
