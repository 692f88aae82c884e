"""A cable between two network namespaces that drops and delays IP packets. Not every kernel has netem."""

import fcntl
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import deque

_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001


class Cable:
    def __init__(self, ends):
        """`ends` maps each of two addresses to its namespace."""
        self.cut, self.loss, self.delay_s = False, 0.0, 0.0
        self.dropped = 0
        self._ends = [self._plug(f"cable{i}", *end) for i, end in enumerate(ends.items())]
        threading.Thread(target=self._carry, daemon=True).start()

    @staticmethod
    def _plug(name, address, namespace):
        end = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN_NO_PI))
        subprocess.run(["ip", "link", "set", name, "netns", str(namespace.pid)], check=True)
        for words in (("addr", "add", f"{address}/24", "dev", name), ("link", "set", name, "up")):
            subprocess.run(namespace.command("ip", *words), check=True)
        return end

    def _carry(self):
        rng, travelling = random.Random(0), deque()
        while True:
            wait_s = max(0, travelling[0][0] - time.monotonic()) if travelling else None
            try:
                for end in select.select(self._ends, [], [], wait_s)[0]:
                    packet, other = os.read(end, 1 << 16), sum(self._ends) - end
                    if self.cut or rng.random() < self.loss:
                        self.dropped += 1
                    else:
                        travelling.append((time.monotonic() + self.delay_s, other, packet))
                while travelling and travelling[0][0] <= time.monotonic():
                    os.write(*travelling.popleft()[1:])
            except OSError:  # a namespace has gone
                return
