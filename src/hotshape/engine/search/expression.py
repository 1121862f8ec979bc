"""Restrictions and features: arithmetic in Python's syntax, worked out over whole columns and never run."""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.errors import InputError

Columns = Mapping[str, NDArray[Any]]
_Term = Callable[[Columns], Any]


def _on_integers(operation: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: operation(np.asarray(a, np.int64), np.asarray(b, np.int64)).astype(float)


def _equal(a: Any, b: Any) -> Any:
    return np.asarray(a) == np.asarray(b)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: _on_integers(np.bitwise_and),
    ast.BitOr: _on_integers(np.bitwise_or),
    ast.BitXor: _on_integers(np.bitwise_xor),
    ast.LShift: _on_integers(np.left_shift),
    ast.RShift: _on_integers(np.right_shift),
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda a: np.logical_not(a) * 1.0,
    ast.And: lambda a, b: np.where(a, b, a),
    ast.Or: lambda a, b: np.where(a, a, b),
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: ~_equal(a, b),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.abs, "ceil": np.ceil, "floor": np.floor, "log2": np.log2}
_FOLDS: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}


class Expression:
    """Raises InputError for anything but arithmetic over `parameters`.

    Numbers are doubles, so nothing overflows, and a division by zero equals no number.
    """

    def __init__(self, text: str, parameters: Collection[str]) -> None:
        self._text, self._parameters = text, parameters
        self.names: set[str] = set()
        try:
            self._term = self._compile(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            raise self._refusal("it is not an expression in Python's syntax") from error

    def __call__(self, columns: Columns, rows: int) -> NDArray[np.float64]:
        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(np.asarray(self._term(columns), float), rows)
        except (TypeError, ValueError) as error:
            raise self._refusal("it calculates with text, which can only be compared") from error

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Cannot use the expression {self._text[:200]!r}: {cause}.")

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=str() | int() | float() as constant):
                value = constant if isinstance(constant, str) else np.float64(constant)
                return lambda _: value
            case ast.Name(id=name) if name in self._parameters:
                self.names.add(name)
                return lambda columns: columns[name]
            case ast.Name(id=name):
                raise self._refusal(f"{name} is not among the parameters {', '.join(self._parameters)}")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op, values):
                return self._fold(_OPERATORS[type(op)], values)
            case ast.IfExp(test, body, orelse):
                return self._call(np.where, test, body, orelse)
            case ast.Compare(left, ops, others):
                links = [self._compare(*link) for link in zip([left, *others], ops, others, strict=False)]
                return lambda columns: functools.reduce(np.logical_and, (f(columns) for f in links)) * 1.0
            case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
                return self._call(_FUNCTIONS[name], argument)
            case ast.Call(ast.Name(id=name), [_, _, *_] as arguments, []) if name in _FOLDS:
                return self._fold(_FOLDS[name], arguments)
        allowed = ", ".join([*_FOLDS, *_FUNCTIONS])
        raise self._refusal(f"{ast.unparse(node)[:80]} is not arithmetic, a comparison or one of {allowed}")

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> _Term:
        if type(op) in _OPERATORS:
            return self._call(_OPERATORS[type(op)], left, right)
        if isinstance(op, ast.Is | ast.IsNot) or not isinstance(right, ast.Tuple | ast.List | ast.Set):
            raise self._refusal("compare with ==, !=, <, <=, >, >=, or with `in` and a list of values")

        def member(value: Any, *choices: Any) -> Any:
            found = functools.reduce(np.logical_or, (_equal(value, choice) for choice in choices), np.False_)
            return found if isinstance(op, ast.In) else ~found

        return self._call(member, left, *right.elts)

    def _call(self, function: Callable[..., Any], *nodes: ast.expr) -> _Term:
        terms = [self._compile(node) for node in nodes]
        return lambda columns: function(*(term(columns) for term in terms))

    def _fold(self, function: Callable[[Any, Any], Any], nodes: list[ast.expr]) -> _Term:
        return self._call(lambda *values: functools.reduce(function, values), *nodes)
