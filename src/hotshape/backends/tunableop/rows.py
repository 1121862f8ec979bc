"""Which winners get a row.

A row serves every call with its operator and signature. Where its solution does not fit a call, the operator
returns a failure that PyTorch ignores, so the program goes on with an output that was never written.
"""

import contextlib
import re
from typing import NamedTuple

from hotshape.backends.exporting import ExportOptions
from hotshape.backends.tunableop.build import TorchBuild
from hotshape.records.dtypes import is_fp8
from hotshape.records.problem import Problem
from hotshape.records.result import Result, TaskResult
from hotshape.records.subject import Gemm
from hotshape.workload.readers.tunableop import problem_of

_SHARED = "its row would also serve another call, which has no such winner"
_SHORT = "its key has a leading dimension below the matrix's height, which the library may refuse"
_TYPES = {
    "f32": "float",
    "f64": "double",
    "f16": "Half",
    "bf16": "BFloat16",
    "f8e4m3": "Float8_e4m3fn",
    "f8e5m2": "Float8_e5m2",
    "f8e4m3fnuz": "Float8_e4m3fnuz",
    "f8e5m2fnuz": "Float8_e5m2fnuz",
}


class Selection(NamedTuple):
    lines: dict[str, str]  # the rows to write, by operator and signature
    left_out: list[tuple[TaskResult, str]]  # winners, each with the reason
    risky: int  # winners that can misfit, written or not
    workspace_bytes: int  # what PyTorch must offer


def by_row(table: Result) -> dict[str, list[TaskResult]]:
    """The table's problems, by operator and signature."""
    groups: dict[str, list[TaskResult]] = {}
    architecture = table.devices[0].versions.get("architecture")
    for row in table.gemm_rows:
        for key in _row_keys(row.gemm, architecture):
            groups.setdefault(key, []).append(row)
    return groups


def solution_of(build: TorchBuild, row: TaskResult) -> str | None:
    return build.solution(row.winner.candidate) if row.winner else None


def line_of(build: TorchBuild, key: str, row: TaskResult) -> str:
    return f"{key},{solution_of(build, row)},{(row.tuned_us or 0) / 1000:.6g}"


def select(build: TorchBuild, table: Result, options: ExportOptions) -> Selection:
    device, obstacles = table.devices[0], build.obstacles(table)
    limit = options.workspace_bytes

    def obstacle(row: TaskResult, members: list[TaskResult]) -> str | None:
        if solution_of(build, row) is None:
            return "its plan is not a single call of the library"
        if not row.verified:
            return "its winner was not verified at this very size"
        if row.key in obstacles:
            return obstacles[row.key]
        if not _has_operator(row.gemm.problem):
            return "TunableOp has no operator for its types, scaling or epilogue"
        if any(solution_of(build, other) != solution_of(build, row) for other in members):
            return _SHARED
        if limit is not None and (need := build.workspace_bytes(row, device)) > limit:
            return f"it may need {-(-need // 1024)} KiB of workspace, which is more than --workspace"
        return None

    lines, left_out, risky, needed = {}, [], 0, 0
    for key, members in by_row(table).items():
        winners = [member for member in members if member.winner]
        reasons = [obstacle(member, members) for member in winners]
        if not any(reasons):
            risks = [_SHORT if is_short(key) else build.risk(each, each.gemm.problem) for each in winners]
            risky += len(winners) if any(risks) else 0
            reasons = [] if options.risk_unwritten_output else risks
        if any(reasons):
            left_out += [(member, why or _SHARED) for member, why in zip(winners, reasons, strict=True)]
        elif winners:
            lines[key] = line_of(build, key, winners[0])
            needed = max(needed, *(build.workspace_bytes(member, device) for member in winners))
    return Selection(lines, left_out, risky, needed)


def is_short(key: str) -> bool:
    """PyTorch's own call raises such a leading dimension, but the call of a row gets it as it is."""
    with contextlib.suppress(ValueError):
        problem, given = problem_of(key), re.findall(r"_ld_(\d+)_(\d+)_(\d+)", key)
        needed = (problem.a.rows, problem.b.rows, problem.c.rows)
        return any(int(ld) < rows for lds in given for ld, rows in zip(lds, needed, strict=True))
    return False


def _row_keys(gemm: Gemm, architecture: str | None) -> list[str]:
    """Those that were read, unchanged. A problem that was derived from another inherits keys that misfit."""
    own = _row_key(gemm.problem, architecture)

    def fits(key: str) -> bool:
        with contextlib.suppress(ValueError):
            return _row_key(problem_of(key), architecture) == own
        return False

    return list(dict.fromkeys(key if fits(key) else own for key in gemm.origin.tunableop_keys)) or [own]


def _row_key(problem: Problem, architecture: str | None) -> str:
    """The operator and the signature. Beta, strides, alignment and the activation are no part of them."""

    def name(dtype: str) -> str:
        # Older logs have one name for both encodings of FP8, and gfx942 has only this one.
        only_fnuz = architecture == "gfx942" and is_fp8(dtype)
        return _TYPES.get(dtype.removesuffix("fnuz") + "fnuz" if only_fnuz else dtype, dtype)

    layout = problem.trans_a + problem.trans_b
    batch = f"_B_{problem.batch}" if problem.batch > 1 else ""
    sizes = f"{layout.lower()}_{problem.m}_{problem.n}_{problem.k}{batch}"
    signature = f"{sizes}_ld_{problem.lda}_{problem.ldb}_{problem.ldc}"
    if is_fp8(problem.a_type):
        types = "_".join(map(name, (problem.a_type, problem.b_type, problem.d_type)))
        bias = {None: "None", "f32": "Float"}.get(problem.bias_type) or name(problem.bias_type or "")
        rowwise = int(problem.scale_a == problem.scale_b == "vector")
        return f"ScaledGemmTunableOp_{types}_{layout},{signature}_rw_{rowwise}_bias_{bias}"
    operator = "GemmStridedBatched" if batch else "GemmAndBias" if problem.bias_type else "Gemm"
    dtype = "tf32" if problem.arithmetic == "tf32" else name(problem.a_type)
    return f"{operator}TunableOp_{dtype}_{layout},{signature}"


def _has_operator(p: Problem) -> bool:
    if p.ldc != p.ldd or p.c_type != p.d_type or p.swizzle_a or p.swizzle_b or p.sm_count_target or p.scale_c:
        return False
    if not {p.a_type, p.b_type, p.d_type} <= _TYPES.keys():
        return False
    if is_fp8(p.a_type):
        return p.batch == 1 and p.activation == "none" and p.scale_a == p.scale_b in ("scalar", "vector")
    compute_types = {"f32": ("f32", "tf32"), "f64": ("f64",)}.get(p.a_type, ("f32",))
    plain = p.a_type == p.b_type == p.d_type and p.scale_a == p.scale_b == "none" and not p.scale_d
    epilogue = (
        p.bias_type == p.d_type and p.batch == 1 and p.beta_zero if p.bias_type else p.activation == "none"
    )
    return plain and epilogue and p.compute_type in compute_types
