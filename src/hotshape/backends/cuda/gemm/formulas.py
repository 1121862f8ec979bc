"""A step's formulas, compiled to the instructions that runtime/formulas.c evaluates on each call.

A formula is a whole number, or text in Python's syntax over the names in `_OFFSETS`, with + - * // % |,
== > <=, `min` and `ceil_div`. Only + and - may pass through negative values.
"""

import ast
import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Formula = int | str
Argument = Sequence[Any]  # a type from `_SIZES` and a formula; or "map" and a `TensorMap`'s fields


class TensorMap(NamedTuple):
    """What cuTensorMapEncodeTiled takes for rows, columns and a batch, in the driver's own numbers."""

    address: Formula
    rows: Formula
    cols: Formula
    matrices: Formula
    col_bytes: Formula
    matrix_bytes: Formula
    box_rows: Formula
    box_cols: Formula
    box_matrices: Formula
    element_type: Formula
    swizzle: Formula
    fetch: Formula


def _words(first: int, names: Iterable[str]) -> dict[str, int]:
    return {name: 8 * word for word, name in enumerate(names, first)}


# In `hs_frame` of runtime/steps.h.
_OFFSETS = {
    **_words(0, ("m", "n", "k", "batch")),
    **_words(6, (prefix + operand for prefix in ("ld", "stride_") for operand in "abcd")),
    **_words(29, (*"abcd", "scale_a", "scale_b", "scale_c", "scale_d", "bias")),
    **_words(41, ("scratch",)),
    **_words(44, ("alpha", "beta", "alpha_at", "beta_at", "scratch_bytes")),
}
_GRID, _ARGUMENT = 392, 512
_SIZES = {"pointer": 8, "i64": 8, "i32": 4, "f32": 4}
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64

_CONSTANT, _LOAD, _ADD, _SUB, _MUL, _DIV, _MOD, _OR, _LESS, _EQUAL, _REQUIRE, _STORE, _MAP = range(13)
_ARITHMETIC = {
    ast.Add: _ADD,
    ast.Sub: _SUB,
    ast.Mult: _MUL,
    ast.FloorDiv: _DIV,
    ast.Mod: _MOD,
    ast.BitOr: _OR,
}
_INSTRUCTION = struct.Struct("4hq")


def instructions(step: Mapping[str, Any]) -> bytes:
    """The step's `view` replaces parts of the call, for cuBLASLt and for the step's other formulas.

    Raises LookupError, TypeError, ValueError or struct.error for a damaged step.
    """
    code = _Code()
    code.view = {name: code.value(formula) for name, formula in step.get("view", {}).items()}
    for formula in step.get("requires", ()):
        code.emit(_REQUIRE, code.value(formula))
    for axis, formula in enumerate(step.get("grid", ())):
        code.store(formula, _GRID + 8 * axis)
    arguments = step.get("arguments", ())
    for (kind, *formulas), offset in zip(arguments, argument_offsets(arguments), strict=True):
        for index, formula in enumerate(formulas):
            code.store(formula, _ARGUMENT + offset + 8 * index, _SIZES.get(kind, 8))
        if kind == "map":
            code.emit(_MAP, value=_ARGUMENT + offset)
    for name in code.view:  # last, so that no load sees them
        code.store(name, _OFFSETS[name])
    return b"".join(_INSTRUCTION.pack(*each) for each in code.positions)


def argument_offsets(arguments: Iterable[Argument]) -> list[int]:
    """As C lays out a structure with these members."""
    offsets, end = [], 0
    for kind, *_ in arguments:
        size, alignment = (_MAP_BYTES, _MAP_ALIGNMENT) if kind == "map" else (_SIZES[kind],) * 2
        offsets.append(end + -end % alignment)
        end = offsets[-1] + size
    return offsets


class _Code:
    """Each method returns the position of an instruction. Equal instructions are emitted once."""

    def __init__(self) -> None:
        self.positions: dict[tuple[int, ...], int] = {}
        self.view: dict[str, int] = {}

    def emit(self, operation: int, x: int = 0, y: int = 0, *, size: int = 0, value: int = 0) -> int:
        return self.positions.setdefault((operation, size, x, y, value), len(self.positions))

    def store(self, formula: Formula, offset: int, size: int = 8) -> int:
        return self.emit(_STORE, self.value(formula), size=size, value=offset)

    def value(self, formula: Formula) -> int:
        return (
            self._node(_parsed(formula)) if isinstance(formula, str) else self.emit(_CONSTANT, value=formula)
        )

    def _node(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return self.value(number)
            case ast.Name(name):
                return self.view[name] if name in self.view else self.emit(_LOAD, value=_OFFSETS[name])
            case ast.BinOp(left, operator, right):
                return self.emit(_ARITHMETIC[type(operator)], self._node(left), self._node(right))
            case ast.Compare(left, [ast.Eq()], [right]):
                return self.emit(_EQUAL, self._node(left), self._node(right))
            case ast.Compare(left, [ast.Gt()], [right]):
                return self.emit(_LESS, self._node(right), self._node(left))
            case ast.Compare(left, [ast.LtE()], [right]):
                return self.emit(_EQUAL, self.emit(_LESS, self._node(right), self._node(left)), self.value(0))
            case ast.Call(ast.Name("ceil_div"), [left, right]):
                x, y = self._node(left), self._node(right)
                return self.emit(_DIV, self.emit(_SUB, self.emit(_ADD, x, y), self.value(1)), y)
            case ast.Call(ast.Name("min"), [left, right]):
                x, y = self._node(left), self._node(right)
                return self.emit(_ADD, y, self.emit(_MUL, self.emit(_LESS, x, y), self.emit(_SUB, x, y)))
        raise ValueError(f"{ast.unparse(node)} is no formula")


@functools.lru_cache(maxsize=4096)
def _parsed(formula: str) -> ast.expr:
    try:
        return ast.parse(formula, mode="eval").body
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"{formula[:80]} is no formula") from error
