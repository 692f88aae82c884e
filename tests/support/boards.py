"""The example's streaming firmware, in QEMU or on this host, behind a line that corrupts bytes."""

import select
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from robotrl.workflows.export_learner import client_text
from support.exports import STRICT

EXAMPLE = Path(__file__).parents[2] / "examples/bare_metal"
HOST_BOARD = """
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int board_read_byte(void) {
    static unsigned char buffer[4096];
    static ssize_t size, next;
    struct pollfd input = {0, POLLIN, 0};
    if (next == size) {
        fflush(stdout);
        if (poll(&input, 1, 1) <= 0) return -1;
        if ((size = read(0, buffer, sizeof buffer)) <= 0) exit(0);
        next = 0;
    }
    return buffer[next++];
}
void board_write_byte(int byte) { putchar(byte); }
"""


def firmware(folder, *, emulated=False, edits=()):
    """Builds it, and gives the command that runs it on its standard input and output."""
    folder = shutil.copytree(EXAMPLE, folder)
    (folder / "robotrl_client.h").write_text(client_text())
    for old, new in edits:
        text = (folder / "stream.c").read_text()
        assert old in text
        (folder / "stream.c").write_text(text.replace(old, new))
    if emulated:
        subprocess.run(["make", "--silent", "stream.elf"], cwd=folder, check=True)
        quiet = ("-display", "none", "-nic", "none", "-monitor", "none", "-serial", "stdio")
        return ["qemu-system-arm", "-M", "mps2-an386", *quiet, "-kernel", folder / "stream.elf"]
    (folder / "host.c").write_text(HOST_BOARD)
    checks = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    subprocess.run(["gcc", "-O1", *STRICT, *checks, "stream.c", "host.c", "-lm"], cwd=folder, check=True)
    return [folder / "a.out"]


class NoisyBoard:
    """Serves one actor after another at `port`. `corrupted` is the share of bytes that change, both ways."""

    def __init__(self, command, corrupted=0.01):
        self._command, self._corrupted, self._rng = command, corrupted, np.random.default_rng(0)
        self._server, self._closing = socket.create_server(("127.0.0.1", 0)), False
        self.port = f"socket://127.0.0.1:{self._server.getsockname()[1]}"
        self._child, self.restarts, self.unplugged = None, True, False
        # All that the board has sent, before the noise.
        self.sent = bytearray()
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def _relay(self):
        host = None
        while not self._closing:
            if self.restarts:
                self._stop_child()
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                self._child, self.restarts = subprocess.Popen(self._command, bufsize=0, **pipes), False
            for ready in select.select(
                [self._server, self._child.stdout, *filter(None, [host])], [], [], 0.05
            )[0]:
                with suppress(ConnectionError):
                    if ready is self._server:
                        host = self._server.accept()[0]
                        host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    elif ready is self._child.stdout:
                        self.sent += (data := ready.read(1 << 16))
                        if host:
                            host.sendall(self._noisy(data))
                    elif ready is host:
                        host, data = None, ready.recv(1 << 16)
                        host = ready if data else ready.close()
                        self._child.stdin.write(self._noisy(data))
        if host:
            host.close()

    def _noisy(self, data):
        flips = self._rng.integers(1, 256, len(data), np.uint8) * (
            self._rng.random(len(data)) < self._corrupted
        )
        return b"" if self.unplugged else (np.frombuffer(data, np.uint8) ^ flips).tobytes()

    def records(self):
        """By episode and position, the action and observation of each record that the board has sent."""
        frames = (
            x.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
            for x in bytes(self.sent).split(b"\xc0")
        )
        pieces = (frame[5:37] for frame in frames if len(frame) == 41 and frame[:1] == b"R")
        return {
            (int(w[0]), int(w[1]) >> 4): w[4:].view("f4") for w in (np.frombuffer(x, "u4") for x in pieces)
        }

    def _stop_child(self):
        if self._child:
            with self._child:
                self._child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._closing = True
        self._thread.join()
        self._stop_child()
        self._server.close()


def lost_steps(board, episodes):
    """How many of the steps that the board took are not in the store exactly as it took them."""
    stored = {
        np.hstack([episode.actions[step], episode.observations["state"][step + 1]]).astype("f4").tobytes()
        for episode in episodes
        for step in range(len(episode))
    }
    return sum(
        values.tobytes() not in stored for (_, position), values in board.records().items() if position
    )
