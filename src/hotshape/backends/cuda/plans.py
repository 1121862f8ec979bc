"""Plans as the JSON that is stored, and as the words that native/plan.c runs."""

import base64
import functools
import hashlib
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hotshape.backends.cuda.algorithm import FAMILY as LIBRARY
from hotshape.backends.cuda.algorithm import Algorithm

Step = dict[str, Any]
Plan = dict[str, Any]

REPACK, STREAMED, STAGED, DIRECT = "repack", "streamed", "staged", "direct"
_KINDS = {LIBRARY: 1, REPACK: 2, STREAMED: 3, STAGED: 4, DIRECT: 5}


class HopperFields(NamedTuple):
    """`hs_hopper_step` of native/steps.h."""

    threads: int
    shared_bytes: int
    tile_m: int
    tile_n: int
    stages: int
    store_bytes: int
    fetch_bytes: int
    split: int = 1
    band: int = 0
    most_blocks: int = 0
    phased: int = 0


class DirectFields(NamedTuple):
    """`hs_direct_step` of native/steps.h."""

    threads: int
    shared_bytes: int
    tile_m: int
    tile_n: int
    m: int
    k: int
    lda: int
    ldb: int
    batch: int


KernelFields = HopperFields | DirectFields
GENERATED_KINDS: dict[str, type[KernelFields]] = {
    STREAMED: HopperFields,
    STAGED: HopperFields,
    DIRECT: DirectFields,
}


class Window(NamedTuple):
    """The part of the output that one call of the library computes."""

    row: int
    col: int
    rows: int
    cols: int


def plan_of(steps: list[Step], scratch_bytes: int) -> Plan:
    return {"backend": "cuda", "scratch_bytes": scratch_bytes, "steps": steps}


def library_step(algorithm: Algorithm, alignment: int, window: Window | None = None) -> Step:
    step = {"kind": LIBRARY, "algorithm": algorithm._asdict(), "alignment": alignment}
    return step | {"window": list(window)} if window else step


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


def rounds_partial_sums(plan: Plan) -> bool:
    return any(algorithm.rounds_partial_sums for algorithm in _algorithms(plan))


def launches_several(plan: Plan) -> bool:
    """The library sums a split with a second kernel."""
    return len(plan["steps"]) > 1 or any(algorithm.split_k != 1 for algorithm in _algorithms(plan))


def plan_bytes(plan: Plan) -> bytes:
    """Raises LookupError, TypeError, ValueError or struct.error for a damaged plan."""
    parts = [struct.pack("q", plan["scratch_bytes"])]
    for step in plan["steps"]:
        fields = _fields(step)
        binary = b"" if step["kind"] == LIBRARY else _binary(step["binary"], step["sha256"])
        words = (_KINDS[step["kind"]], len(fields), len(binary) // 8, *fields)
        parts += [struct.pack(f"{len(words)}q", *words), binary]
    return b"".join(parts)


def _algorithms(plan: Plan) -> list[Algorithm]:
    return [Algorithm(**step["algorithm"]) for step in plan["steps"] if step["kind"] == LIBRARY]


def _fields(step: Step) -> tuple[int, ...]:
    if step["kind"] == LIBRARY:
        return (*Algorithm(**step["algorithm"]), *Window(*step.get("window", (0, 0, 0, 0))))
    if step["kind"] == REPACK:
        return (sum(1 << "abcd".index(name) for name in step["operands"]), step["k_multiple"])
    return tuple(step[name] for name in GENERATED_KINDS[step["kind"]]._fields)


@functools.lru_cache(maxsize=256)
def _binary(packed: str, sha256: str) -> bytes:
    try:
        binary = zlib.decompress(base64.b64decode(packed))
    except zlib.error as error:
        raise ValueError("a kernel is damaged") from error
    if hashlib.sha256(binary).hexdigest() != sha256:
        raise ValueError("a kernel is damaged")
    return binary + bytes(-len(binary) % 8)
