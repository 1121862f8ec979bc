"""Turns on a device among all hotshape processes of a machine, whoever runs them."""

import contextlib
import fcntl
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from hotshape.records.device import Device

# Not TMPDIR or the cache: those differ between users and between jobs, who may still share a device.
_FOLDER = "/tmp"


def place(device: Device) -> str:
    """A name for the hardware that does not depend on how this process numbers its devices."""
    if "pci_address" in device.details:
        return f"pci-{device.details['pci_address']}".lower()
    if "core" in device.details:
        return f"core-{device.details['core']}"
    number = device.details.get("physical_number", device.id.rpartition(":")[2])
    return f"{device.backend}-{number}"


class DeviceLock:
    """Raises OSError if its files cannot be had. The kernel releases it when its holder dies."""

    def __init__(self, device: Device) -> None:
        folder = Path(os.environ.get("HOTSHAPE_LOCKS") or _FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"[^\w.-]", "_", f"hotshape-{_machine()}-{place(device)}")
        self._queue, self._device = (_opened(folder / f"{name}.{kind}") for kind in ("queue", "lock"))
        self._held = False
        self.held_s = self.processor_s = 0.0  # wall time under the lock, and how much of it we ran

    @contextlib.contextmanager
    def turn(self, before_waiting: Callable[[], None]) -> Iterator[None]:
        if self._held:
            yield
            return
        # Whoever is next holds the queue, so a process cannot take turn after turn while another waits.
        for descriptor in (self._queue, self._device):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                before_waiting()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        self._held, wall_s, processor_s = True, time.monotonic(), time.process_time()
        try:
            yield
        finally:
            self._held = False
            self.held_s += time.monotonic() - wall_s
            self.processor_s += time.process_time() - processor_s
            fcntl.flock(self._device, fcntl.LOCK_UN)


def _machine() -> str:
    """For a folder that several machines share. Unlike a host name, it is the same in every container."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text(encoding="utf-8")[:8]
    except OSError:
        return socket.gethostname()


def _opened(path: Path) -> int:
    """For reading only, which is enough to lock a file that another user made. It is never written."""
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
        os.fchmod(descriptor, 0o444)  # whatever the umask
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
