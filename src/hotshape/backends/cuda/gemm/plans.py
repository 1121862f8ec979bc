"""Plans as the JSON that is stored, and as the words that runtime/plan.c runs."""

import base64
import functools
import hashlib
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from hotshape.backends.cuda.gemm.algorithm import FAMILY, Algorithm
from hotshape.backends.cuda.gemm.formulas import Argument, Formula, instructions
from hotshape.records.device import Device
from hotshape.records.problem import Problem

Step = dict[str, Any]
Plan = dict[str, Any]

VERSION = 2  # migration.py reads the earlier ones
LIBRARY = FAMILY  # the kind of a step that calls cuBLASLt; a kernel's kind is its family
_HEAD = struct.Struct("3q88s")


def plan_of(steps: list[Step], scratch_bytes: int) -> Plan:
    return {"backend": "cuda", "version": VERSION, "scratch_bytes": scratch_bytes, "steps": steps}


def library_step(algorithm: Algorithm, alignment: int) -> Step:
    return {"kind": LIBRARY, "algorithm": algorithm._asdict(), "alignment": alignment}


def kernel_step(
    kind: str,
    *,
    grid: Sequence[Formula],
    threads: int,
    shared_bytes: int = 0,
    cluster: int = 1,
    requires: Sequence[Formula],
    arguments: Sequence[Argument],
) -> Step:
    """A launch of hotshape_gemm_`kind`, still without `kernel_fields`.

    A call for which one of `requires` is zero is refused. `arguments` are the members of the kernel's one
    parameter.
    """
    return {
        "kind": kind,
        "entry": f"hotshape_gemm_{kind}",
        "grid": list(grid),
        "threads": threads,
        "shared_bytes": shared_bytes,
        "cluster": cluster,
        "requires": list(requires),
        "arguments": [list(argument) for argument in arguments],
    }


@functools.lru_cache(maxsize=256)
def kernel_fields(binary: bytes) -> Mapping[str, str]:
    """The binary travels in the plan, so that deploying needs no compiler and runs what was timed."""
    packed = base64.b64encode(zlib.compress(binary)).decode()
    return {"sha256": hashlib.sha256(binary).hexdigest(), "binary": packed}


def without_binaries(plan: Plan) -> Plan:
    """For a result in which another plan has the same kernels."""
    return plan | {"steps": [{k: v for k, v in step.items() if k != "binary"} for step in plan["steps"]]}


def with_binaries(plans: Sequence[Plan]) -> list[Plan]:
    """Each kernel is found by its hash. Raises KeyError if none of the plans has it."""
    held = {step["sha256"]: step["binary"] for plan in plans for step in plan["steps"] if "binary" in step}

    def whole(step: Step) -> Step:
        return step | {"binary": held[step["sha256"]]} if "sha256" in step else step

    return [plan | {"steps": list(map(whole, plan["steps"]))} for plan in plans]


def may_serve_a_range(plan: Plan, problem: Problem, device: Device) -> bool:
    """Whether the plan may run at token counts between those where it was checked."""

    # The default adds in another order at other counts, so equal bits hold only where they were compared.
    if len(plan.get("steps", ())) != 1 or device.versions.get("same_bits") == "true":
        return False
    if plan["steps"][0]["kind"] != LIBRARY:
        # Elsewhere the count is a length in memory, and another count may need another plan.
        return problem.token_axis == "n" and problem.trans_b == "N"
    # Rounded partial sums are allowed where the default has them too, which is known only at a checked count.
    return device.versions.get("reduced_precision") == "true" or not loses_precision(plan, problem)


def loses_precision(plan: Plan, problem: Problem) -> bool:
    return rounds_partial_sums(plan) and not sums_in_output_type(problem)


def sums_in_output_type(problem: Problem) -> bool:
    """Then partial sums lose nothing by being held in it."""
    return problem.d_type in ("f32", "f64", "i32") or problem.compute_type == "f16"


def rounds_partial_sums(plan: Plan) -> bool:
    return any(algorithm.rounds_partial_sums for algorithm in _algorithms(plan))


def launches_several(plan: Plan) -> bool:
    """The library sums a split with a second kernel."""
    return len(plan["steps"]) > 1 or any(algorithm.split_k != 1 for algorithm in _algorithms(plan))


def plan_bytes(plan: Plan) -> bytes:
    """Raises LookupError, TypeError, ValueError or struct.error for a damaged plan."""
    parts = [struct.pack("q", plan["scratch_bytes"])]
    for step in plan["steps"]:
        if step["kind"] == LIBRARY:
            fields, binary = struct.pack("9q", *Algorithm(**step["algorithm"])), b""
        else:
            geometry = (step["threads"], step["shared_bytes"], step["cluster"])
            fields = struct.pack("64s3q", bytes(step["entry"], "ascii"), *geometry)
            binary = _binary(step["binary"], step["sha256"])
        code = instructions(step)
        parts += [
            _HEAD.pack(len(code) // 16, len(binary) // 8, step.get("only_scratch", 0), fields),
            code,
            binary,
        ]
    return b"".join(parts)


def _algorithms(plan: Plan) -> list[Algorithm]:
    return [Algorithm(**step["algorithm"]) for step in plan["steps"] if step["kind"] == LIBRARY]


@functools.lru_cache(maxsize=256)
def _binary(packed: str, sha256: str) -> bytes:
    try:
        binary = zlib.decompress(base64.b64decode(packed))
    except zlib.error as error:
        raise ValueError("a kernel is damaged") from error
    if hashlib.sha256(binary).hexdigest() != sha256:
        raise ValueError("a kernel is damaged")
    return binary + bytes(-len(binary) % 8)
