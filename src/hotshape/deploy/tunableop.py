"""Winners as a results file of PyTorch's TunableOp.

A pinned solution that does not fit a call fails instead of falling back, and a row serves every call
with its sizes, so only what was checked for all such calls is written.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hotshape.dtypes import is_fp8
from hotshape.problem import Problem
from hotshape.result import Result, Status, TaskResult, gemm_of

# What PyTorch gives to cuBLASLt unless CUBLASLT_WORKSPACE_SIZE says otherwise.
CUDA_WORKSPACE_BYTES = 2**20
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
_CUBLASLT_NAME = (
    "Gemm_Cublaslt_id_{id}_tile_{tile}_stages_{stages}_splitk_{split_k}_red_{reduction}_swizzle_{swizzle}"
    "_custom_{custom}_inner_{inner_shape}_cluster_{cluster}"
)


class Table(NamedTuple):
    rows: list[str]
    left_out: list[tuple[TaskResult, str]]  # winners, each with the reason
    workspace_bytes: int  # what PyTorch must offer


def table(result: Result, workspace_bytes: int | None) -> Table:
    """`workspace_bytes` is what the application will give its GEMM library; None for PyTorch's default."""
    device = result.devices[0]
    on_amd = device.backend == "hipblaslt"
    # hipBLASLt does not say what a solution needs, so all that it was offered is assumed.
    offered = int(device.versions["workspace_bytes"]) if on_amd else 0
    limit = workspace_bytes if workspace_bytes is not None else offered if on_amd else CUDA_WORKSPACE_BYTES
    groups: dict[str, list[TaskResult]] = {}
    for problem in result.problems:
        groups.setdefault(_key(gemm_of(problem).problem, device.versions.get("architecture")), []).append(
            problem
        )
    rows, left_out, needed = [], [], 0
    for key, members in groups.items():
        winners = [member for member in members if member.status is Status.IMPROVED and member.winner]
        reasons = [_obstacle(member, on_amd, offered, limit) for member in winners]
        plans = [member.winner.plan if member.winner else {} for member in members]
        if winners and not any(reasons) and len(names := {_solution(plan) for plan in plans}) == 1:
            rows.append(f"{key},{names.pop()},{(winners[0].tuned_us or 0) / 1000:.6g}")
            needed = max(needed, *(plan.get("scratch_bytes", offered) for plan in plans))
        else:
            shared = "its row would also serve another call, which has no such winner"
            left_out += [(member, reason or shared) for member, reason in zip(winners, reasons, strict=True)]
    return Table(rows, left_out, needed)


def text(validators: Mapping[str, str], rows: list[str]) -> str:
    return "".join(f"{line}\n" for line in [*(f"Validator,{k},{v}" for k, v in validators.items()), *rows])


def file_names(path: Path, gpus: int) -> tuple[Path, list[Path]]:
    """The value for PYTORCH_TUNABLEOP_FILENAME, and the files to write: PyTorch puts each GPU's number in."""
    if "%d" in path.name:
        pattern, own = path.name, []
    else:
        pattern, own = re.sub(r"(?<!\d)0$", "", path.stem) + "%d" + path.suffix, [path]
    copies = [path.with_name(pattern.replace("%d", str(number), 1)) for number in range(gpus)]
    return path.with_name(pattern), list(dict.fromkeys(own + copies))


def _key(problem: Problem, architecture: str | None) -> str:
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


def _solution(plan: Mapping[str, Any]) -> str | None:
    if plan.get("backend") == "hipblaslt":
        return f"Gemm_Hipblaslt_{plan['solution_index']}"
    steps = plan.get("steps", ())
    return (
        _CUBLASLT_NAME.format(**steps[0]["algorithm"]) if [s["kind"] for s in steps] == ["cublaslt"] else None
    )


def _obstacle(result: TaskResult, on_amd: bool, offered: int, limit: int) -> str | None:
    assert result.winner
    problem, plan = gemm_of(result).problem, result.winner.plan
    if _solution(plan) is None:
        return "its plan is not a single call of the library"
    if not result.verified:
        return "its winner was not verified at this very size"
    if is_fp8(problem.a_type) and not on_amd:
        return "on CUDA, TunableOp runs only the default for FP8"
    if not _is_pytorchs(problem):
        return "TunableOp has no operator for its types, scaling or epilogue"
    if (needed := plan.get("scratch_bytes", offered)) > limit:
        return (
            f"it {'may need' if on_amd else 'needs'} {-(-needed // 1024)} KiB of workspace; see --workspace"
        )
    return None


def _is_pytorchs(p: Problem) -> bool:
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
