"""Where kernels run: an NVIDIA GPU, an AMD GPU, or Triton's interpreter."""

import abc
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import torch
import triton

from hotshape.backends.cuda.device.context import Context
from hotshape.backends.cuda.device.nvrtc import Nvrtc
from hotshape.backends.cuda.device.telemetry import Telemetry
from hotshape.backends.cuda.device.timer import CudaTimer, TimedCall
from hotshape.backends.triton.piece.launches import INTERPRETER


class TritonMachine(abc.ABC):
    # The launch options that may be changed, each with Triton's own value first. 0 leaves it to the compiler.
    options: ClassVar[dict[str, tuple[int, ...]]]
    torch_device = "cpu"
    model = INTERPRETER
    compiles = False
    room_bytes = 2**31  # for operands that are kept between batches
    shared_bytes = 2**16  # for one program
    warp_threads = 32

    def __init__(self) -> None:
        self.details: dict[str, str | int] = {}

    @abc.abstractmethod
    def time(self, launch: Callable[[], None], written_bytes: int) -> float:
        """µs of one call, from cold caches."""

    def reaches_power_limit(self, launch: Callable[[], None], us: float) -> bool:
        """Whether a long run of such calls slows them. Where it can say so, it has `sustained` too."""
        return False

    def sustained(self, launch: Callable[[], None], us: float) -> float:
        raise NotImplementedError

    def wait(self) -> None:  # noqa: B027 - the interpreter has ended when it returns
        """Raises if a kernel has faulted."""

    def conditions(self) -> dict[str, str | int]:
        return {}


class Interpreter(TritonMachine):
    """It shows what is right and what is wrong. Its times say nothing about any GPU."""

    options: ClassVar = {}

    def time(self, launch: Callable[[], None], written_bytes: int) -> float:
        started = time.perf_counter()
        launch()
        return 1e6 * (time.perf_counter() - started)


class _TorchGpu(TritonMachine):
    compiles = True

    def __init__(self, index: int) -> None:
        super().__init__()
        torch.cuda.set_device(index)
        self.torch_device, self.model = f"cuda:{index}", torch.cuda.get_device_name(index)
        self.room_bytes = torch.cuda.mem_get_info(index)[0] // 3
        self.shared_bytes = triton.runtime.driver.active.utils.get_device_properties(index)["max_shared_mem"]
        self.warp_threads = triton.runtime.driver.active.get_current_target().warp_size
        # For kernels that make tensor descriptors themselves.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device=self.torch_device))

    def wait(self) -> None:
        torch.cuda.synchronize()


class NvidiaGpu(_TorchGpu):
    options: ClassVar = {
        "num_warps": (4, 1, 2, 8, 16, 32),
        "num_stages": (3, 1, 2, 4, 5, 6),
        "maxnreg": (0, 32, 48, 64, 96, 128, 168, 255),
    }

    def __init__(self, index: int, nvrtc: str) -> None:
        super().__init__(index)
        context = Context(index, Nvrtc(Path(nvrtc)))
        torch.cuda.set_stream(torch.cuda.ExternalStream(context.stream))  # on which Triton then launches
        self._timer, self._telemetry = CudaTimer(context), Telemetry(context.gpu.pci_address)
        self.details = {"pci_address": context.gpu.pci_address}

    def time(self, launch: Callable[[], None], written_bytes: int) -> float:
        return self._timer.single(TimedCall.of_function(launch, True), written_bytes)

    def reaches_power_limit(self, launch: Callable[[], None], us: float) -> bool:
        return self._timer.reaches_power_limit(TimedCall.of_function(launch, True), us)

    def sustained(self, launch: Callable[[], None], us: float) -> float:
        return self._timer.sustained(TimedCall.of_function(launch, True), us)

    def conditions(self) -> dict[str, str | int]:
        return self._telemetry.read()


class AmdGpu(_TorchGpu):
    options: ClassVar = {
        "num_warps": (4, 1, 2, 8, 16),
        "num_stages": (2, 1, 3),
        "waves_per_eu": (0, 1, 2, 3, 4),
        "matrix_instr_nonkdim": (0, 16, 32),
        "kpack": (1, 2),
    }

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._flush = torch.empty(2**29, dtype=torch.uint8, device=self.torch_device)  # twice the last cache

    def time(self, launch: Callable[[], None], written_bytes: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._flush.zero_()  # which also gives the host time to queue the rest
        start.record()
        launch()
        stop.record()
        stop.synchronize()
        return 1e3 * float(start.elapsed_time(stop))
