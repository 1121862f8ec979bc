"""Clocks and throttling, through NVML where it is installed."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

_POWER_CAP = 0x4
_IN_USE_BYTES = 2**28  # less than a context takes
_MOST_SAMPLES = 2**16
_REASONS = {
    _POWER_CAP: "power cap",
    0x8: "hardware slowdown",
    0x20: "temperature",
    0x40: "overheating",
    0x80: "power brake",
}


class Telemetry:
    def __init__(self, pci_address: str) -> None:
        self._pci_address = pci_address
        self._handle: Any = None

    def read(self) -> dict[str, str | int]:
        """Empty if NVML is missing or refuses, as it does in some containers."""
        try:
            import pynvml
        except ImportError:
            return {}
        try:
            if self._handle is None:
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(self._pci_address)
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
            return {
                "sm_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
                "memory_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM),
                "celsius": pynvml.nvmlDeviceGetTemperature(self._handle, pynvml.NVML_TEMPERATURE_GPU),
                "throttling": ", ".join(name for bit, name in _REASONS.items() if reasons & bit) or "none",
                **self._load(pynvml),
            }
        except pynvml.NVMLError:
            return {}

    def _load(self, pynvml: Any) -> dict[str, int]:
        """Processes are counted, since their ids mean nothing inside a container; one of them is ours."""
        try:
            processes = {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)}
            percent = pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
        except pynvml.NVMLError:  # as on a MIG instance
            return {}
        return {"other_processes": max(0, len(processes) - 1), "busy_percent": percent}


class PowerWatch:
    """Samples the GPUs on which memory has been taken since an earlier sample, as a program's are."""

    def __init__(self) -> None:
        self._most_free: list[int] = []
        self._samples = deque[tuple[int, bool]](maxlen=_MOST_SAMPLES)
        self._handles: list[Any] | None = None
        self.free_bytes: int | None = None  # the least
        self.sample()

    def sample(self) -> None:
        if self._handles == []:
            return
        try:
            import pynvml
        except ImportError:
            self._handles = []
            return
        try:
            if self._handles is None:
                self._handles = []
                pynvml.nvmlInit()
                self._handles = list(
                    map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
                )
            free = [pynvml.nvmlDeviceGetMemoryInfo(handle).free for handle in self._handles]
            self._most_free = list(map(max, self._most_free or free, free))
            for handle, now, most in zip(self._handles, free, self._most_free, strict=True):
                if now < most - _IN_USE_BYTES:
                    self.free_bytes = min(now, self.free_bytes or now)
                    reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
                    self._samples.append((time.time_ns(), bool(reasons & _POWER_CAP)))
        except pynvml.NVMLError:
            return

    def at_limit(self, spans_ns: Sequence[tuple[int, int]]) -> bool | None:
        """In these spans of the wall clock. None if it is not known, or if it came and went."""
        capped = [hot for at, hot in self._samples if any(low <= at <= high for low, high in spans_ns)]
        if len(capped) < 3 or 0.1 < sum(capped) / len(capped) < 0.5:
            return None
        return sum(capped) >= len(capped) / 2
