"""What the bench is asked, and the options that ask it."""

import dataclasses

from hotshape.backends.amd.hipblaslt import spelling
from hotshape.backends.options import AmdOptions
from hotshape.records.device import Roofline
from hotshape.records.subject import Gemm

ROTATING_MIB = 512
ALL = -1
BENCH_WORKSPACE_BYTES = 128 * 2**20
SCREEN_US, CONFIRM_US = 5_000.0, 20_000.0  # how long the timed launches should last
_LONG_LIST = 256
# Guesses, for planning and time limits only.
_SETUP_S, _SETUP_BYTES_PER_S, _REFERENCE_FLOPS_PER_S, _REFERENCE_ELEMENTS_PER_S = 0.02, 2e10, 5e11, 2e8


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """One entry of a bench run: the solution `index`, or else the first `top` of the library's list."""

    gemm: Gemm
    index: int | None = None
    top: int = 1
    verify: bool = False
    sample_us: float | None = CONFIRM_US  # 0: one launch; None: no launch, which only lists solutions


class BenchSettings:
    """How every request of a run is measured."""

    def __init__(self, roofline: Roofline, options: AmdOptions, workspace_bytes: int) -> None:
        self.roofline = roofline
        self.workspace_bytes = min(workspace_bytes, BENCH_WORKSPACE_BYTES)
        self._options = options

    def options(self, request: Request) -> spelling.Fields:
        """For the command line."""
        choice: spelling.Fields = {"algo_method": "heuristic", "requested_solution": request.top}
        if request.index is not None:
            choice = {"algo_method": "index", "solution_index": request.index}
        elif request.top == ALL:
            choice = {"algo_method": "all"}
        rest: spelling.Fields = {"workspace": self._workspace(request.gemm), "verify": request.verify}
        return spelling.options(request.gemm.problem) | choice | self._timing(request) | rest

    def expected_s(self, request: Request) -> float:
        """A guess at the wall time for one solution, start-up aside."""
        problem = request.gemm.problem
        matrices = (problem.a, problem.b, problem.c, problem.d)
        seconds = _SETUP_S + sum(matrix.extent_bytes for matrix in matrices) / _SETUP_BYTES_PER_S
        if request.verify:
            seconds += problem.flops / _REFERENCE_FLOPS_PER_S
            seconds += sum(matrix.extent for matrix in matrices) / _REFERENCE_ELEMENTS_PER_S
        return seconds + sum(self._iterations(request)) * self._call_us(request.gemm) / 1e6

    def _call_us(self, gemm: Gemm) -> float:
        return 2 * self.roofline.floor_us(gemm)

    def _iterations(self, request: Request) -> tuple[int, int]:
        """Untimed and timed launches, by the problem alone, so that both sides of a pair get the same."""
        if not request.sample_us:
            return (0, 0) if request.sample_us is None else (1, 1)
        timed = max(3, min(1000, round(request.sample_us / self._call_us(request.gemm))))
        cold, hot = self._options.cold_iters, self._options.iters
        return max(2, timed // 2) if cold < 0 else cold, timed if hot < 0 else hot

    def _workspace(self, gemm: Gemm) -> int:
        return self.workspace_bytes if gemm.origin.workspace_bytes is None else gemm.origin.workspace_bytes

    def _timing(self, request: Request) -> spelling.Fields:
        cold, hot = self._iterations(request)
        # A wrong solution may be the fastest, so those that trail it are skipped only in long lists.
        skips = request.sample_us and not 0 < request.top <= _LONG_LIST
        return {
            **({"skip_slow_solution_ratio": 0.3} if skips else {}),
            "cold_iters": cold,
            "iters": hot,
            "rotating": ROTATING_MIB if request.sample_us else 0,
            "flush": bool(request.sample_us),
            "use_gpu_timer": True,
            "print_kernel_info": True,
            # YAML's default is small integers, which draw less power than real data and so run faster.
            "initialization": "rand_int" if request.gemm.problem.compute_type == "i32" else "hpl",
        }

    def entry(self, request: Request, repeat: int) -> spelling.Fields:
        fields = spelling.entry(request.gemm.problem) | self._timing(request)
        # The log and the bench's own argument record spell these differently.
        fields |= {f"swizzle_{side.lower()}": True for side in "AB" if f"swizzle{side}" in fields}
        # The bench's YAML front end drops an entry that equals an earlier one, so repeats differ by a byte.
        fields["user_allocated_workspace"] = self._workspace(request.gemm) + repeat
        if request.index is not None:
            fields |= {"algo_method": 2, "solution_index": request.index}
        else:
            fields |= {"algo_method": int(request.top == ALL), "requested_solution_num": request.top}
        if request.verify:
            # The bench's own limit is for a whole batch's sum, and ends the process without a row.
            fields |= {"norm_check": 1, "allclose_check": 1, "norm_check_assert": False}
        return fields
