"""A case's arguments and right answers on the host, from the tuner's own code."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import Case, Kernel
from hotshape.backends.source.measuring.comparison import Array, compare, usual_tolerance
from hotshape.backends.source.measuring.poison import Poison
from hotshape.backends.source.tuners import explain
from hotshape.errors import InputError
from hotshape.records.trial import CandidateError, Outcome


class CaseData(NamedTuple):
    arguments: dict[str, Any]  # arrays and NumPy scalars
    expected: dict[str, Array | None]  # by output; None for scratch
    poisons: dict[str, Poison]  # for the outputs that the reference overwrites, wholly or in part


def make_case_data(code: Code, case: Case) -> CaseData:
    """Runs the tuner's `arguments` and `reference`. Raises CandidateError."""
    kernel = code.kernel
    try:
        given = kernel.arguments(case, np.random.default_rng(0))
        if not isinstance(given, Mapping):
            raise InputError("`arguments` must return a dict of arrays and scalars by name")
        arguments = {name: _argument(name, value) for name, value in given.items()}
        expected = _answers(kernel, arguments)
        right = {name: values for name, values in expected.items() if values is not None}
        poisons = {name: poison for name in right if (poison := _poison(kernel, name, arguments, right))}
    except (Exception, SystemExit) as error:
        raise CandidateError(Outcome.BUILD_FAILED, explain(error, code.file)) from error
    return CaseData(arguments, expected, poisons)


def _answers(kernel: Kernel, arguments: dict[str, Any]) -> dict[str, Array | None]:
    answer = kernel.reference(**arguments)
    if not isinstance(answer, Mapping) or all(value is None for value in answer.values()):
        raise InputError("`reference` must return a dict with the values of at least one output")
    return {name: _expected(name, value, arguments) for name, value in answer.items()}


def _poison(kernel: Kernel, name: str, arguments: dict[str, Any], right: dict[str, Array]) -> Poison | None:
    def run(content: Array) -> Array | None:
        try:
            with np.errstate(all="ignore"):
                changed = _argument(name, content.reshape(arguments[name].shape))
                answers: dict[str, Any] = _answers(kernel, arguments | {name: changed})
            passed = all(compare(n, answers[n], right[n], kernel.tolerance).passed for n in right)
        except Exception:  # it reads the output, and these values are no valid input
            return content
        return None if passed else answers[name]

    initial = arguments[name].reshape(-1)
    poison = Poison(initial, right[name], kernel.tolerance, np.ones(initial.size, bool))
    named = [p.name for p in inspect.signature(kernel.reference).parameters.values() if p.name in arguments]
    if named and name not in named:  # which spares running a slow reference again
        return poison if initial.size else None
    # Integers that vary may be links, in which poison could close a loop. Zeros cannot, so they go first.
    may_be_links = usual_tolerance(initial.dtype) is None and (initial != initial[:1]).any()
    if may_be_links and (got := run(np.zeros_like(initial))) is not None:
        poison = poison.right_in(got)
    return poison.narrowed(run)


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        if not value.flags.c_contiguous:
            raise InputError(f"the argument {name} is not in C order; pass np.ascontiguousarray of it")
        value = value.view()
        value.flags.writeable = False  # a reference that worked in place would change the input
        return value
    if isinstance(value, np.generic):
        return value
    if isinstance(value, bool | int | float):
        return {bool: np.bool_, int: np.int32, float: np.float32}[type(value)](value)
    raise InputError(f"the argument {name} is a {type(value).__name__}; give a NumPy array or a number")


def _expected(name: str, value: Any, arguments: dict[str, Any]) -> Array | None:
    if not isinstance(output := arguments.get(name), np.ndarray):
        raise InputError(f"`reference` returns {name!r}, which is no array among the arguments")
    if value is None:
        return None
    if np.size(value) != output.size:
        raise InputError(f"`reference` gives {np.size(value)} values for {name}, which has {output.size}")
    return np.ascontiguousarray(value, output.dtype).reshape(-1)
