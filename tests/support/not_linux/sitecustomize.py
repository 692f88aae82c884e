"""On the PYTHONPATH, it hides from robotrl what macOS lacks, in a process and all that it starts.

Other packages have their own code for macOS, and go on seeing Linux.
"""

import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
OURS = tuple(str(ROOT / folder) for folder in ("robotrl", "controllers", "hardware", "sim", "worldmodels"))
LIBRARY = str(Path(os.__file__).parent)
LINUX_ONLY = {
    os: "sched_getaffinity sched_setaffinity sched_setscheduler fdatasync posix_fadvise posix_fallocate "
    "pipe2 memfd_create eventfd pidfd_open getrandom getxattr splice copy_file_range "
    "O_TMPFILE O_DIRECT O_PATH",
    select: "epoll",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal SIGRTMIN",
    socket: "SOCK_SEQPACKET SOCK_CLOEXEC SOCK_NONBLOCK SO_PEERCRED TCP_KEEPIDLE TCP_USER_TIMEOUT AF_NETLINK",
    time: "CLOCK_BOOTTIME pthread_getcpuclockid",
}


def called_by_us(frame):
    """Directly, or through the standard library."""
    while frame and frame.f_code.co_filename.startswith((LIBRARY, "<frozen")):
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_filename.startswith(OURS)


def hide(module, names):
    class Hiding(type(module)):
        def __getattribute__(self, name):
            if name in names and sys._getframe(1).f_code.co_filename.startswith(OURS):
                raise AttributeError(f"macOS has no {module.__name__}.{name}")
            return super().__getattribute__(name)

    module.__class__ = Hiding


def refuse_linux_paths(event, arguments):
    is_path = event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(
        ("/proc/", "/sys/", "/dev/shm")
    )
    if is_path and called_by_us(sys._getframe(1)):
        raise FileNotFoundError(2, "macOS has no such file", str(arguments[0]))


for module, names in LINUX_ONLY.items():
    hide(module, set(names.split()))
sys.addaudithook(refuse_linux_paths)
