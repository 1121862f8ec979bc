"""Whether TensileLite can build a kernel: its rules on parameters, and its use of LDS and registers.

This follows the generator's own arithmetic closely, though not exactly. A kernel that it wrongly lets
through is dropped there, and only wastes its place in the config.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from hotshape.backends.amd.tensile.architectures import Architecture
from hotshape.backends.amd.tensile.tiles import Tiling
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import Problem

WIDEST_BYTES = 16  # of one load
_REGISTERS = 256  # ordinary ones for each thread; as many more can hold only sums
_OTHER_REGISTERS = 24  # addresses, counters and temporaries


class _Operand(NamedTuple):
    tile: int
    wave_tiles: int
    loaded: int  # elements in one step of the loop, by all threads
    across: bool  # neighbours in memory lie along m or n, and not along k
    load_width: int
    vector_width: int
    direct: bool  # it goes to registers, and not through the LDS
    by_wave: bool


def lies_across(problem: Problem, name: str) -> bool:
    """Whether the neighbours in memory of operand A or B lie along m or n."""
    return problem.trans_a == "N" if name == "A" else problem.trans_b == "T"


def inputs_per_thread(tiling: Tiling, architecture: Architecture) -> int:
    m, _, k, blocks = tiling.instruction[:4]
    return m * k * blocks // architecture.wave_size


def buildable(problem: Problem, architecture: Architecture, kernel: Mapping[str, Any]) -> bool:
    tiling = Tiling(tuple(kernel["MatrixInstruction"]), 1)
    depth, element = kernel["DepthU"], size_bytes(problem.a_type)
    if architecture.tensor_mover:
        return _double_buffered(sum(tiling.tile) * (depth * element + 16)) <= architecture.lds_bytes
    local_split = kernel["WorkGroup"][2]
    threads = architecture.wave_size * tiling.waves * local_split
    steps, inputs = depth // local_split // tiling.instruction[2], inputs_per_thread(tiling, architecture)
    operands = [_operand(problem, tiling, kernel, name) for name in "AB"]
    if steps < 1 or (steps == 1 and not kernel["ClusterLocalRead"]):  # the second would be a duplicate
        return False
    if local_split > 1 and (threads % tiling.tile[0] or math.prod(tiling.tile) % threads):
        return False
    if any(operand.loaded % (threads * operand.load_width) for operand in operands):
        return False
    direct = [operand for operand in operands if operand.direct]
    if direct and not (
        len(direct) == 1
        and steps > 1
        and local_split == 1
        and kernel["ClusterLocalRead"]
        and _can_go_direct(direct[0], element, inputs)
    ):
        return False

    read_width = kernel["LocalReadVectorWidth"]
    if read_width < 0:
        read_width = inputs if all(operand.across for operand in operands) else WIDEST_BYTES // element
        if read_width > inputs and depth // tiling.instruction[2] <= read_width // inputs:
            read_width //= 2
    if steps > 1 and steps % max(1, read_width // inputs):
        return False
    lds_bytes = sum(_lds_bytes(operand, tiling, depth, element, read_width) for operand in operands)
    if (lds_bytes if kernel["1LDSBuffer"] else _double_buffered(lds_bytes)) > architecture.lds_bytes:
        return False

    sums = math.prod(tiling.tile) * max(1, element // 4) // (architecture.wave_size * tiling.waves)
    registers = _OTHER_REGISTERS + (sums if kernel["MIArchVgpr"] else max(0, sums - _REGISTERS))
    buffers = steps if kernel["ClusterLocalRead"] and steps > 1 else 2
    for operand in operands:
        registers += _operand_registers(operand, element, inputs, buffers, threads)
    return registers <= _REGISTERS


def _operand(problem: Problem, tiling: Tiling, kernel: Mapping[str, Any], name: str) -> _Operand:
    side, direct = "AB".index(name), kernel[f"DirectToVgpr{name}"]
    copies = tiling.instruction[8 - side] if direct else 1  # waves that need the same part each load it
    return _Operand(
        tile=tiling.tile[side],
        wave_tiles=tiling.instruction[5 + side],
        loaded=tiling.tile[side] * kernel["DepthU"] * copies,
        across=lies_across(problem, name),
        load_width=kernel[f"GlobalReadVectorWidth{name}"],
        vector_width=kernel[f"VectorWidth{name}"],
        direct=direct,
        by_wave=bool(kernel[f"WaveSeparateGlobalRead{name}"]),
    )


def _can_go_direct(operand: _Operand, element: int, inputs: int) -> bool:
    whole_registers = operand.load_width * element >= 4 and (element < 4 or inputs == 1)
    return operand.load_width == operand.vector_width and whole_registers and not operand.by_wave


def _double_buffered(lds_bytes: int) -> int:
    """The second buffer starts at a power of two."""
    return (1 << (lds_bytes - 1).bit_length()) + lds_bytes


def _lds_bytes(operand: _Operand, tiling: Tiling, depth: int, element: int, read_width: int) -> int:
    """With the padding that keeps the threads' reads in different banks."""
    if operand.direct:
        return 0
    small_square = tiling.instruction[0] == 16
    if operand.across:
        block = operand.tile * element * read_width
        padding = (16 * operand.vector_width * element + block) % 128 if small_square else 0
    else:
        block = max(128, depth * element * operand.vector_width)
        doubled = small_square and read_width * element in (4, 16)
        padding = element * max(operand.load_width, read_width * (2 if doubled else 1))
    return math.ceil(operand.tile * depth * element * (1 + padding / block) / 256) * 256


def _operand_registers(operand: _Operand, element: int, inputs: int, buffers: int, threads: int) -> int:
    loads = operand.loaded // (threads * operand.load_width)
    in_flight = loads * math.ceil(operand.load_width * element / 4) * (2 if operand.direct else 1)
    one_step = operand.wave_tiles * inputs * element // 4
    multiplied = one_step * buffers
    if operand.across and element < 4:  # its elements are read apart, and packed
        apart = 4 / min(4, operand.vector_width * element)
        multiplied = math.ceil(multiplied * apart) + one_step
    return loads + in_flight + multiplied
