"""Old runtimes and eve reach out by default, so tests run where there is only loopback."""

import ctypes
import fcntl
import itertools
import os
import socket
import struct
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from . import downloads

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49


def use_port_range(number):
    """From 32768 up, the kernel gives ports to outgoing connections. Below that, each process needs its own range."""
    global _ports
    first = 20_000 + 500 * number
    _ports = itertools.cycle(range(first, first + 500))


use_port_range(int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")))


def keep_to_loopback():
    """Move this process, and all that it starts, into a network namespace of its own. Downloads still work."""
    downloads.start_helper()
    uid, gid = os.getuid(), os.getgid()
    if sys.platform != "linux" or ctypes.CDLL(None).unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        warnings.warn("No network namespace is to be had here: old runtimes may reach out.", stacklevel=1)
        return
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))


def free_port():
    """It stays free until its server starts, and while that restarts."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
