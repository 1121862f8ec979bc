"""Time launches on the device, cold or under sustained load."""

import math
import time
from ctypes import c_size_t, c_void_p

from hotshape.backends.cuda.cublaslt import Library, Runner, Sample
from hotshape.backends.cuda.encoding import Call, Words
from hotshape.backends.cuda.rotation import Rotation

SUSTAINED = "sustained"
SUSTAINED_ROUNDS, EAGER_ROUNDS = 24, 12
# The power controller swings by a tenth within a fifth of a second, so only short samples can be compared.
SUSTAINED_SAMPLE_S = 0.0015
HEAT_S = 0.35
_STAYS_HOT_S = 0.03
_MAPPED = 2
_SPACER_THREADS = 128  # as native/timing.c launches it
_CALIBRATION_HOLDS_S = 2.0
_FEW, _MANY = 4, 68  # spacers in a calibration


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
        self._hot_until = -math.inf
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
        overhead_us = self._overhead_us(launches)
        self._flush()
        us = self._us(runner, gemm, call, rotation, launches, first_copy=slot * launches, gated=True)
        return max(us - overhead_us, us / 4)  # even if someone else's work spoilt the calibration

    def eager(
        self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, launches: int, slot: int
    ) -> float:
        """Launched one by one, so that the time is the host's where the host is the slower."""
        self._flush()
        self._context.read(self._flush_at, 8)
        return self._us(runner, gemm, call, rotation, launches, first_copy=slot * launches)

    def sustained(
        self, runner: Runner, gemm: Words, call: Call, rotation: Rotation, us: float, slot: int
    ) -> float:
        """At the clock that the power limit leaves after a long run of calls that take about `us` each."""
        lead_in = 1 if time.monotonic() < self._hot_until else math.ceil(HEAT_S * 1e6 / us)
        launches = math.ceil(SUSTAINED_SAMPLE_S * 1e6 / us)
        result = self._us(runner, gemm, call, rotation, launches, lead_in=lead_in, first_copy=slot * launches)
        self._hot_until = time.monotonic() + _STAYS_HOT_S
        return result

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
