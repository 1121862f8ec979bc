"""Time launches on an NVIDIA GPU, cold or under sustained load: GEMMs and users' kernels alike."""

import ctypes
import math
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from hotshape.backends.cuda.device.context import Context
from hotshape.backends.cuda.runtime.build import timing_library
from hotshape.records.device import LEAST_HOT_US

# Goes into the device's key, so raising it retires stored timings. test_method.py notices
# when the code that it stands for changes.
METHOD = "2"

HEATED_ROUNDS, SUSTAINED_ROUNDS, EAGER_ROUNDS = 24, 2, 12
_HEAT_S, _HEATED_SAMPLE_S = 0.35, 0.0015
_STAYS_HOT_S = 0.03
# Measured on Hopper: the power controller answers a change of kernel within a tenth of a second, and then
# swings by a tenth with a period of one second. A shorter sample is off by up to 5%.
_SETTLING_S, _PERIOD_S = 0.1, 1.0
_COOLING_S = 0.3
_POWER_SAMPLE_S = 0.01  # over before the power controller answers
_POWER_SLOWDOWN = 1.02
_MAPPED = 2
_SPACER_THREADS = 128  # as runtime/timing.c launches it
_CALIBRATION_HOLDS_S = 2.0
_FEW, _MANY = 4, 68  # spacers in a calibration
_LaunchFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_int64)


def heated_rounds_s(us: float) -> float:
    """The wall time of all the rounds, for calls that take `us`."""
    return _HEAT_S + 2 * HEATED_ROUNDS * max(_HEATED_SAMPLE_S, 1e-6 * us)


def sustained_rounds_s(us: float) -> float:
    sample_s = sum(max(seconds, 1e-6 * us) for seconds in (_SETTLING_S, _PERIOD_S))
    return 2 * SUSTAINED_ROUNDS * sample_s + _COOLING_S


class _Sample(ctypes.Structure):
    """hs_sample of runtime/timing.c."""

    _fields_ = (
        *((name, c_void_p) for name in ("launch", "argument", "stream", "start", "stop", "gate", "open")),
        *((name, c_void_p) for name in ("spacer", "spacer_memory")),
        *((name, c_int64) for name in ("spacer_blocks", "as_graph", "first", "lead_in", "launches")),
    )


class TimedCall(NamedTuple):
    """What is timed: a C function that enqueues one call, given `argument` and the call's number."""

    launch: Any = None
    argument: Any = None  # a ctypes pointer
    check: Callable[[int], None] = lambda status: None  # raises if the function's status is a failure
    capturable: bool = True  # in a graph
    copies: int = 1  # of its operands, which calls take in turn
    total_bytes: int = 0  # of all the copies

    @classmethod
    def of_function(cls, launch: Callable[[], None], capturable: bool) -> "TimedCall":
        errors: list[BaseException] = []

        def call(argument: int, number: int) -> int:
            try:
                launch()
            except BaseException as error:  # it cannot pass through C
                errors.append(error)
            return len(errors)

        def check(status: int) -> None:
            if errors:
                raise errors.pop()

        return cls(_LaunchFunction(call), None, check, capturable)


class _Overhead(NamedTuple):
    spacer_us: float = 0.0
    events_us: float = 0.0
    expires_at: float = -math.inf


class CudaTimer:
    """Times are µs a call. Raises DriverError, and whatever the work's `check` raises."""

    def __init__(self, context: Context) -> None:
        self._context, driver = context, context.driver
        self._runtime = ctypes.CDLL(str(timing_library()))
        self._runtime.hs_bind_driver(c_void_p(ctypes.CDLL("libcuda.so.1")._handle))
        self._events = [driver.fetch(c_void_p, "cuEventCreate", 0) for _ in range(2)]
        self._open = driver.fetch(c_void_p, "cuMemHostAlloc", c_size_t(64), _MAPPED)
        self._flush_bytes = 2 * context.gpu.l2_bytes
        self._flush_at = context.buffer("flush", self._flush_bytes)
        context.set_bytes(self._flush_at, 0, self._flush_bytes)
        self._hot_until = self._cool_at = -math.inf
        self._has_reached_limit = False
        self._spacer_at = context.buffer("spacer", 4 * _SPACER_THREADS * context.gpu.sm_count)
        self._overheads = {True: _Overhead(), False: _Overhead()}  # in a graph, and outside one

    def once(self, work: TimedCall) -> float:
        """One call with no gate, since loading its kernel may wait for the device."""
        return self._us(work, launches=1)

    def cold(self, work: TimedCall, launches: int, slot: int, dirty_bytes: int = 0) -> float:
        """What a call adds to a graph, between two kernels of the application's own.

        Back to back, a kernel could overlap with copies of itself. Outside a graph, each launch leaves a
        gap of a microsecond that is no part of any kernel.

        In a program, a call leaves its last writes in the cache and pays for those of the call before it.
        A single launch pays likewise for `dirty_bytes`, which are written just before it.
        """
        if work.total_bytes < 2 * self._flush_bytes:
            launches = min(launches, work.copies)  # a second turn would find them in the cache
        self._wait_until_cool()
        overhead = self._overhead(work.capturable)
        self._flush()
        if dirty_bytes:
            self._context.set_bytes(self._flush_at, 0, min(dirty_bytes, self._flush_bytes))
        us = self._us(work, launches, first=slot * launches, gated=True)
        overhead_us = overhead.spacer_us + overhead.events_us / launches
        return max(us - overhead_us, us / 4)  # even if someone else's work spoilt the calibration

    def single(self, work: TimedCall, dirty_bytes: int) -> float:
        """One cold call of a kernel whose arithmetic is not known."""
        us = self.cold(work, launches=1, slot=0, dirty_bytes=dirty_bytes)
        if self._has_reached_limit:
            self.rest(1e-6 * us)  # at half duty the card stays below its power limit
        return us

    def rest(self, seconds: float) -> None:
        """Hold back the next cold sample, which would otherwise find the clock lowered."""
        self._cool_at = time.monotonic() + seconds

    def eager(self, work: TimedCall, launches: int, slot: int) -> float:
        """Launched one by one, so that the time is the host's where the host is the slower."""
        self._flush()
        self._context.read(self._flush_at, 8)
        return self._us(work, launches, first=slot * launches)

    def heated(self, work: TimedCall, us: float, slot: int) -> float:
        """A short sample after a long run of calls that take about `us` each."""
        lead_in = 1 if time.monotonic() < self._hot_until else math.ceil(_HEAT_S * 1e6 / us)
        launches = math.ceil(_HEATED_SAMPLE_S * 1e6 / us)
        result = self._us(work, launches, lead_in=lead_in, first=slot * launches)
        self._hot_until = time.monotonic() + _STAYS_HOT_S
        return result

    def sustained(self, work: TimedCall, us: float) -> float:
        """In short turns a kernel that draws more power would borrow the clock of one that draws less."""
        for seconds in (_SETTLING_S, _PERIOD_S):
            us = self._us(work, max(1, round(seconds * 1e6 / us)))
        self.rest(_COOLING_S)
        return us

    def reaches_power_limit(self, work: TimedCall, us: float) -> bool:
        """Whether a long run of calls slows them. For work whose arithmetic is not known."""
        if us < LEAST_HOT_US:
            return False
        self._wait_until_cool()
        launches = math.ceil(_POWER_SAMPLE_S * 1e6 / us)
        fresh_us = self._us(work, launches, lead_in=1)
        heated_us = self._us(work, launches, lead_in=math.ceil(_HEAT_S * 1e6 / max(us, fresh_us)))
        if limited := heated_us > _POWER_SLOWDOWN * fresh_us:
            self._has_reached_limit = True
            time.sleep(_COOLING_S)
        return limited

    def _wait_until_cool(self) -> None:
        if (wait_s := self._cool_at - time.monotonic()) > 0:
            time.sleep(wait_s)

    def _overhead(self, in_graph: bool) -> _Overhead:
        def spacers_us(count: int) -> float:
            return count * min(self._us(TimedCall(capturable=in_graph), count, gated=True) for _ in range(3))

        if time.monotonic() > self._overheads[in_graph].expires_at:
            few, many = spacers_us(_FEW), spacers_us(_MANY)
            spacer_us = (many - few) / (_MANY - _FEW)
            expires_at = time.monotonic() + _CALIBRATION_HOLDS_S
            self._overheads[in_graph] = _Overhead(spacer_us, few - _FEW * spacer_us, expires_at)
        return self._overheads[in_graph]

    def _flush(self) -> None:
        words = self._flush_bytes // 8
        self._context.launch("flush", words, self._flush_at, words, self._flush_at)

    def _us(
        self, work: TimedCall, launches: int, *, lead_in: int = 0, first: int = 0, gated: bool = False
    ) -> float:
        context, ms = self._context, c_float()
        gate, spacer = (context.function(name) if gated else None for name in ("gate", "spacer"))
        sample = _Sample(
            *(ctypes.cast(work.launch, c_void_p), ctypes.cast(work.argument, c_void_p), context.stream),
            *(*self._events, gate, self._open, spacer, self._spacer_at, context.gpu.sm_count),
            *(gated and work.capturable, first, lead_in, launches),
        )
        status = self._runtime.hs_time(byref(sample), byref(ms))
        context.driver.check("a launch", max(0, -status))
        work.check(status)
        return ms.value * 1e3 / launches
