"""Share a count of instances among operations, with the numbers that Composable Kernel's script gives."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotshape.errors import InputError
from hotshape.support.files import write_whole

LARGEST = 10**12  # of totals and weights, which keeps every product exact enough to truncate


def op_names(text: str) -> list[str]:
    """Each becomes part of a file's name, and of a CMake list."""
    names = [name for word in re.split("[,;]", text) if (name := word.strip())]
    for position, name in enumerate(names):
        if not re.fullmatch(r"\w[\w.+-]{0,199}", name):
            raise InputError(f"{name!r} cannot name an op; use letters, digits and _ . + -, and no path.")
        if name in names[:position]:
            raise InputError(f"The op {name} is named twice; name each once.")
    return names


def parse_capacities(texts: Sequence[str], ops: Sequence[str]) -> dict[str, int]:
    capacities: dict[str, int] = {}
    for item in filter(str.strip, re.split("[,;]", ",".join(texts))):
        if not (match := re.fullmatch(r"\s*([^=\s]+)\s*=\s*([0-9]{1,15})\s*", item)):
            raise InputError(
                f"--capacity {item!r} is not an op and a count; write it like gemm_universal=500."
            )
        if match[1] not in ops or match[1] in capacities:
            raise InputError(f"--capacity names {match[1]}, which is not active or is named twice.")
        capacities[match[1]] = int(match[2])
    return capacities


def allocate(total: int, weights: Mapping[str, float], capacities: Mapping[str, int]) -> dict[str, int]:
    """Shares in the order of `weights`. They fall short of `total` only if every op is at its capacity."""
    if not 0 <= total <= LARGEST:
        raise InputError(f"--total-budget is {total}, but it must be from 0 to 10^12.")
    full: dict[str, int] = {}
    while True:
        shares = _proportional(
            total - sum(full.values()), {op: w for op, w in weights.items() if op not in full}
        )
        if not (
            over := {op: capacities[op] for op, share in shares.items() if share > capacities.get(op, share)}
        ):
            return {op: (shares | full)[op] for op in weights}
        full |= over


def write_allocation(
    folder: Path, total: int, weights: Mapping[str, float], shares: Mapping[str, int]
) -> None:
    record = {
        "total_budget": total,
        "active_ops": list(shares),
        "allocations": shares,
        "weights_used": weights,
    }
    for op, share in shares.items():
        write_whole(folder / f"{op}_budget.txt", str(share))
    write_whole(folder / "sampling_allocations.json", json.dumps(record, indent=2))


def summary(total: int, shares: Mapping[str, int]) -> str:
    lines = [f"  {op}: {shares[op]}" for op in sorted(shares)]
    return "\n".join([f"Budget allocation (total={total}):", *lines, f"  Sum: {sum(shares.values())}"])


def _proportional(total: int, weights: Mapping[str, float]) -> dict[str, int]:
    whole = 0.0
    for weight in weights.values():  # not `sum`, which rounds differently from Python 3.12 on
        whole += weight
    shares = {
        op: int(total * weight / whole) if whole else total // len(weights) for op, weight in weights.items()
    }
    # The spare units go by weight, not by remainder.
    heaviest_first = sorted(weights, key=lambda op: -weights[op])
    for unit in range(total - sum(shares.values()) if weights else 0):
        shares[heaviest_first[unit % len(weights)]] += 1
    return shares
