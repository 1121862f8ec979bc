"""One operation of an engine: its own launches, on random operands, against a plain reference."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import triton

from hotshape.backends.triton.engines.adapter import EngineRun, adapter_for, torch_dtype
from hotshape.backends.triton.engines.configs import config_label
from hotshape.backends.triton.engines.operands import LayerWeights, TokenBatch
from hotshape.backends.triton.engines.space import operation_space
from hotshape.backends.triton.measuring.bench import Timed, TritonBench, TritonResources, run_all
from hotshape.backends.triton.measuring.compiling import KernelCall
from hotshape.backends.triton.piece.comparing import typical, worst_error
from hotshape.records.space import DEFAULT, Candidate, Space
from hotshape.records.subject import EngineOperation
from hotshape.records.trial import CandidateError, Outcome, Verification

# Of a value plus a typical one: the output's rounding, and the short sums of fp8 tensor cores.
_TOLERANCE = 0.02
_GUARD = 2**14  # elements
_REPEATS = 3


class OperationBench(TritonBench):
    def __init__(
        self, resources: TritonResources, key: str, operation: EngineOperation, notice: Callable[[str], None]
    ) -> None:
        super().__init__(resources, key)
        self._operation, self._notice = operation, notice
        try:
            self._adapter = adapter_for(operation.engine)
        except Exception as error:
            reason = f"{operation.engine} cannot be imported ({error!r:.200})"
            raise CandidateError(Outcome.UNSUPPORTED, reason) from error
        if (self._adapter.version, triton.__version__) != (operation.release, operation.triton):
            reason = f"it is for {operation.engine} {operation.release} with Triton {operation.triton}"
            raise CandidateError(Outcome.UNSUPPORTED, reason)
        if resources.same_bits:
            raise CandidateError(Outcome.UNSUPPORTED, "it is checked against a reference, not bit for bit")
        self._defaults = [operation.incumbent, operation.incumbent_down]
        self.description = config_label(operation.incumbent)
        self._default_is_checked = False

    def space(self) -> tuple[Space, list[dict[str, Any]]]:
        return operation_space(
            self._operation, self.resources.machine.shared_bytes, self._adapter.has_tma_key
        )

    def calls(self, candidate: Candidate) -> list[KernelCall]:
        return self._run(candidate, self._batch(), self._for_compiling).calls

    def build(self, candidate: Candidate) -> None:
        """An incumbent that is wrong is no time to beat, so the engine's own default takes its place."""
        if candidate == DEFAULT and not self._default_is_checked:
            with self.refusals():
                found = self.check(DEFAULT, thorough=False)
            operation, self._default_is_checked = self._operation, True
            if not found.passed and self._defaults != [operation.fallback] * 2:
                self._notice(
                    f"WRONG RESULTS from {operation.engine} today: {operation.label}: {found.reason}."
                )
                self._defaults = [operation.fallback] * 2
                self.description = config_label(operation.fallback, replaces_wrong=True)
        super().build(candidate)

    def timed(self, candidate: Candidate) -> Timed:
        run = self._run(candidate, self._batch(), self._empty)
        return Timed(run.calls, run.outputs[-1].nbytes)

    def check(self, candidate: Candidate, thorough: bool) -> Verification:
        worst = 0.0
        for crowded in (False, True) if thorough and self._operation.layer.experts else (False,):
            batch, wholes = self._batch(crowded), list[Any]()
            run = self._run(candidate, batch, functools.partial(self._guarded, wholes))
            self.load(run.calls)
            for _ in range(_REPEATS if thorough and self.resources.machine.compiles else 1):
                for output in run.outputs:
                    output.fill_(math.nan)
                run_all(run.calls)
                if not all(each[:_GUARD].isnan().all() and each[-_GUARD:].isnan().all() for each in wholes):
                    return Verification(False, reason="it writes outside its output")
                for found, expected in zip(run.results(), batch.expected(), strict=True):
                    found, expected = found.flatten(), expected.flatten()
                    error = worst_error(found, expected, _TOLERANCE, _TOLERANCE * typical(expected))
                    if error > 1:
                        return Verification(False, reason=_how_wrong(found, expected))
                    worst = max(worst, error)
        return Verification(True, worst)

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        return {}

    def _run(self, candidate: Candidate, batch: TokenBatch, allocate: Callable[[int, int], Any]) -> EngineRun:
        values: Any = candidate.values
        layer, configs = self._operation.layer, self._defaults if candidate == DEFAULT else [values] * 2
        if not batch.routing:
            return self._adapter.gemm(layer, batch.products[0], configs[0])
        return self._adapter.moe(layer, batch.products, batch.routing, configs, allocate)

    def _batch(self, crowded: bool = False) -> TokenBatch:
        layer, data = self._operation.layer, self.resources.data
        weights = data.get(layer, lambda: LayerWeights(layer, self.resources.machine.torch_device))
        return data.get(
            (self.key, crowded), lambda: TokenBatch(layer, weights, self._operation.token_count, crowded)
        )

    def _empty(self, *shape: int) -> Any:
        dtype = torch_dtype(self._operation.layer)
        return torch.empty(shape, dtype=dtype, device=self.resources.machine.torch_device)

    def _for_compiling(self, rows: int, columns: int) -> Any:
        """Its strides are right, but it takes no memory: a batch of builds would hold gigabytes."""
        return torch.empty(rows, columns, dtype=torch_dtype(self._operation.layer), device="meta")

    def _guarded(self, wholes: list[Any], *shape: int) -> Any:
        wholes.append(self._empty(math.prod(shape) + 2 * _GUARD).fill_(math.nan))
        return wholes[-1][_GUARD:-_GUARD].view(shape)


def _how_wrong(found: Any, expected: Any) -> str:
    off = float((found.float() - expected).norm() / expected.norm())
    return f"it is off by {off:.1%}" if math.isfinite(off) else "it leaves output unwritten, or not finite"
