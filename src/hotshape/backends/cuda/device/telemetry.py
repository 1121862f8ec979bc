"""Clocks and throttling, through NVML where it is installed."""

from typing import Any

_REASONS = {
    0x4: "power cap",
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
