"""A network namespace with only loopback, for stand-ins that bind every interface."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def tool(name):
    found = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    assert found, f"{name} is missing: install util-linux and iproute2"
    return found


class Namespace:
    """Lives until it is closed, or this process dies. Pipes and socket pairs cross into it."""

    def __init__(self):
        # Root in a container may lack the right to `-n` alone, and still be allowed a user namespace.
        plain = subprocess.run([tool("unshare"), "-n", "true"], capture_output=True).returncode == 0
        script = f"{tool('ip')} link set lo up && echo up && exec cat"
        self._holder = subprocess.Popen(
            [tool("unshare"), "-n" if plain else "-rn", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"up\n", "cannot make a network namespace: see stderr"
        self.pid = self._holder.pid
        user = [] if plain else ["--user", "--preserve-credentials"]
        self._enter = [tool("nsenter"), "--target", str(self._holder.pid), *user, "--net"]

    def command(self, *words):
        """The command line that runs `words` inside, under the process id that Popen reports."""
        return [*self._enter, *map(str, words)]

    def python(self, folder, interpreter=sys.executable):
        """An interpreter that starts inside. As `sys.executable`, it puts a robot's guard process there."""
        path = Path(folder) / "python-in-namespace"
        path.write_text(f'#!/bin/sh\nexec {shlex.join(self.command(interpreter))} "$@"\n')
        path.chmod(0o755)
        return str(path)

    def unplug(self):
        """Take loopback down, so that nothing inside can reach anything."""
        subprocess.run(self.command(tool("ip"), "link", "set", "lo", "down"), check=True)

    def close(self):
        self._holder.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
