"""Notice work on a worker's device that is not hotshape's, and so takes no turns."""

import math
import time

from hotshape.engine.measure.backend import Backend
from hotshape.engine.measure.device_lock import DeviceLock
from hotshape.engine.measure.watch import Watch

_GPU_EVERY_S = 30.0
_GPU_SETTLING_S = 1.5  # the driver averages its load over up to a second
_GPU_BUSY_PERCENT = 20
_CORE_WINDOW_S = 3.0
_CORE_BUSY_SHARE = 0.4


class Neighbours:
    def __init__(self, backend: Backend, lock: DeviceLock | None) -> None:
        self._backend, self._lock = backend, lock
        self._looked_at = -math.inf

    def complaint(self, watch: Watch) -> str | None:
        """What shows that the device is busy, if anything does. Call between jobs."""
        return self._on_core() if "core" in self._backend.device.details else self._on_gpu(watch)

    def _on_core(self) -> str | None:
        lock = self._lock
        if lock is None or lock.held_s < _CORE_WINDOW_S:
            return None
        lost = 1 - lock.processor_s / lock.held_s
        lock.held_s = lock.processor_s = 0.0
        return f"other programs take {lost:.0%} of its time" if lost >= _CORE_BUSY_SHARE else None

    def _on_gpu(self, watch: Watch) -> str | None:
        if time.monotonic() < self._looked_at + _GPU_EVERY_S:
            return None
        self._looked_at = time.monotonic()
        if not self._foreign_load():
            return None
        # While we hold the turn and do nothing, load that lasts is neither ours nor another hotshape's.
        with watch.turn(self._lock):
            deadline = time.monotonic() + _GPU_SETTLING_S
            while (percent := self._foreign_load()) and time.monotonic() < deadline:
                time.sleep(0.1)
        return f"another program keeps it {percent}% busy" if percent else None

    def _foreign_load(self) -> int:
        conditions = self._backend.conditions()
        percent = int(conditions.get("busy_percent", 0))
        return percent if conditions.get("other_processes") and percent >= _GPU_BUSY_PERCENT else 0
