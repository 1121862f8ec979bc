"""Time launches on the device, cold or under sustained load."""

import math
import time
from ctypes import c_size_t, c_void_p

from hotshape.backends.cuda.cublaslt import Library, Runner, Sample
from hotshape.backends.cuda.encoding import Call, Words
from hotshape.backends.cuda.rotation import Rotation

HEATED_ROUNDS, SUSTAINED_ROUNDS, EAGER_ROUNDS = 24, 2, 12
_HEAT_S, _HEATED_SAMPLE_S = 0.35, 0.0015
_STAYS_HOT_S = 0.03
# Measured on Hopper: the power controller answers a change of kernel within a tenth of a second, and then
# swings by a tenth with a period of one second. A shorter sample is off by up to 5%.
_SETTLING_S, _PERIOD_S = 0.1, 1.0
_COOLING_S = 0.3
_MAPPED = 2
_SPACER_THREADS = 128  # as native/timing.c launches it
_CALIBRATION_HOLDS_S = 2.0
_FEW, _MANY = 4, 68  # spacers in a calibration


def heated_rounds_s(us: float) -> float:
    """The wall time of all the rounds, for calls that take `us`."""
    return _HEAT_S + 2 * HEATED_ROUNDS * max(_HEATED_SAMPLE_S, 1e-6 * us)


def sustained_rounds_s(us: float) -> float:
    sample_s = sum(max(seconds, 1e-6 * us) for seconds in (_SETTLING_S, _PERIOD_S))
    return 2 * SUSTAINED_ROUNDS * sample_s + _COOLING_S


class Timer:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._context = context = library.context
        driver = context.driver
        self._events = [driver.fetch(c_void_p, "cuEventCreate", 0) for _ in range(2)]
        self._open = driver.fetch(c_void_p, "cuMemHostAlloc", c_size_t(64), _MAPPED)
        self._flush_bytes = 2 * context.gpu.l2_bytes
        self._flush_at = context.buffer("flush", self._flush_bytes)
        context.set_bytes(self._flush_at, 0, self._flush_bytes)
        self._hot_until = self._cool_at = -math.inf
        self._spacer_at = context.buffer("spacer", 4 * _SPACER_THREADS * context.gpu.sm_count)
        self._spacer_us, self._events_us, self._calibrated_at = 0.0, 0.0, -math.inf

    def once(self, runner: Runner, gemm: Words, call: Call, rotation: Rotation) -> float:
        """One call with no gate, since loading its kernel may wait for the device."""
        return self._us(runner, gemm, call, rotation, launches=1)

    def cold(
        self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, launches: int, slot: int
    ) -> float:
        """What a call adds to a graph, between two kernels of the application's own.

        Back to back, a kernel could overlap with copies of itself. Outside a graph, each launch leaves a
        gap of a microsecond that is no part of any kernel.
        """
        if rotation.copies * sum(rotation.copy_bytes) < 2 * self._flush_bytes:
            launches = min(launches, rotation.copies)  # a second turn would find them in the cache
        if (wait_s := self._cool_at - time.monotonic()) > 0:
            time.sleep(wait_s)
        overhead_us = self._overhead_us(launches)
        self._flush()
        us = self._us(runner, gemm, call, rotation, launches, first_copy=slot * launches, gated=True)
        return max(us - overhead_us, us / 4)  # even if someone else's work spoilt the calibration

    def rest(self, seconds: float) -> None:
        """Hold back the next cold sample, which would otherwise find the clock lowered."""
        self._cool_at = time.monotonic() + seconds

    def eager(
        self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, launches: int, slot: int
    ) -> float:
        """Launched one by one, so that the time is the host's where the host is the slower."""
        self._flush()
        self._context.read(self._flush_at, 8)
        return self._us(runner, gemm, call, rotation, launches, first_copy=slot * launches)

    def heated(
        self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, us: float, slot: int
    ) -> float:
        """A short sample after a long run of calls that take about `us` each."""
        lead_in = 1 if time.monotonic() < self._hot_until else math.ceil(_HEAT_S * 1e6 / us)
        launches = math.ceil(_HEATED_SAMPLE_S * 1e6 / us)
        result = self._us(runner, gemm, call, rotation, launches, lead_in=lead_in, first_copy=slot * launches)
        self._hot_until = time.monotonic() + _STAYS_HOT_S
        return result

    def sustained(self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, us: float) -> float:
        """In short turns a kernel that draws more power would borrow the clock of one that draws less."""
        for seconds in (_SETTLING_S, _PERIOD_S):
            us = self._us(runner, gemm, call, rotation, max(1, round(seconds * 1e6 / us)))
        self.rest(_COOLING_S)
        return us

    def _overhead_us(self, launches: int) -> float:
        """Of the spacers and the events, for each call."""
        if time.monotonic() > self._calibrated_at + _CALIBRATION_HOLDS_S:
            few, many = (min(self._spacers_us(count) for _ in range(3)) for count in (_FEW, _MANY))
            self._spacer_us = (many - few) / (_MANY - _FEW)
            self._events_us = few - _FEW * self._spacer_us
            self._calibrated_at = time.monotonic()
        return self._spacer_us + self._events_us / launches

    def _spacers_us(self, count: int) -> float:
        sample = self._sample(True, 0, count, 0, 1)
        return 1e3 * self._library.time_ms(None, None, Call(stream=self._context.stream), sample)

    def _sample(self, gated: bool, *counts: int) -> Sample:
        context = self._context
        gate, spacer = (context.function(name) if gated else None for name in ("gate", "spacer"))
        return Sample(*self._events, gate, self._open, spacer, self._spacer_at, context.gpu.sm_count, *counts)

    def _flush(self) -> None:
        words = self._flush_bytes // 8
        self._context.launch("flush", words, self._flush_at, words, self._flush_at)

    def _us(
        self,
        runner: Runner,
        gemm: Words,
        call: Call,
        rotation: Rotation,
        launches: int,
        *,
        lead_in: int = 0,
        first_copy: int = 0,
        gated: bool = False,
    ) -> float:
        sample = self._sample(gated, lead_in, launches, first_copy, rotation.copies)
        sample.copy_bytes[:] = rotation.copy_bytes
        return self._library.time_ms(runner, gemm, call, sample) * 1e3 / launches
