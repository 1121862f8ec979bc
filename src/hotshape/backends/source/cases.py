"""A kernel's cases as the engine's tasks, each with its space and its launch geometry."""

import ast
import contextlib
import dataclasses
import math
import re
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import BYTES, Case, Extent, Kernel, Params
from hotshape.engine.search.expression import Expression
from hotshape.engine.search.grid import Grid
from hotshape.errors import InputError
from hotshape.records.space import Parameter, Space
from hotshape.records.subject import KernelCase, Subject
from hotshape.records.task import Task
from hotshape.support.digests import digest

FAMILY = "kernel"
# Ends the device's `method`. Raise it when the check of outputs gets stricter: winners are then found anew.
CHECK_VERSION = "check 2"
_SMALLER = (4, 16)  # a size in bytes is divided by these
_LEAST_BYTES = 1024


def as_case(subject: Subject) -> KernelCase:
    if not isinstance(subject, KernelCase):
        raise InputError(f"{subject.label} is no case of a kernel; give a folder that `kernel tune` wrote.")
    return subject


def case_of(subject: KernelCase) -> Case:
    return Case(types=subject.types, sizes=subject.sizes)


def resized(kernel: Kernel, size_bytes: int | None) -> list[Case]:
    """The kernel's cases after --size, which may make some of them one."""
    if not size_bytes or BYTES not in kernel.cases[0].sizes:
        return list(kernel.cases)
    cases = (dataclasses.replace(case, sizes={**case.sizes, BYTES: size_bytes}) for case in kernel.cases)
    return list({case.label: case for case in cases}.values())


def chosen(cases: list[Case], pattern: str | None) -> list[Case]:
    try:
        return [case for case in cases if re.search(pattern or "", case.label)]
    except (re.error, OverflowError) as error:
        raise InputError(f"--case-regex {pattern!r} is no regular expression ({error}).") from error


def tasks_for(name: str, code: Code, wanted: list[Case], cases: list[Case]) -> list[Task]:
    """Raises InputError for a case that has nothing to try."""
    tasks, fingerprint = [], code.fingerprint
    for case in wanted:
        smaller = _smaller(case, cases)
        try:
            if not Grid(space_for(code.kernel, case, smaller)).size:
                raise InputError(f"the restrictions leave nothing to try for {case.label or name}.")
        except InputError as error:
            raise InputError(f"{code.file}: {error}") from error
        subject = KernelCase(name, dict(case.types), dict(case.sizes), smaller)
        key = task_key(subject, fingerprint, code.kernel.default_for(case))
        # In bits, since transfer takes small numbers for alike.
        sizes = (*subject.dimensions, *(8 * type_bytes(case, each) for each in case.types))
        tasks.append(msgspec.structs.replace(Task.of(subject, case.weight), key=key, sizes=sizes))
    return tasks


def task_key(subject: KernelCase, fingerprint: str, default: Params) -> str:
    return digest([subject.to_row(), fingerprint, default])


def type_bytes(case: Case, name: str) -> int:
    """0 for `empty_type` and for a type that NumPy does not know."""
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        return case.dtype(name).itemsize
    return 0


def space_for(kernel: Kernel, case: Case, smaller: Sequence[Mapping[str, int]] = ()) -> Space:
    """A winner also serves the `smaller` sizes, so their restrictions hold too."""
    served = [case, *(Case(types=case.types, sizes=sizes) for sizes in smaller)]
    return Space(
        tuple(Parameter(name, tuple(dict.fromkeys(values))) for name, values in kernel.parameters.items()),
        tuple(dict.fromkeys(_bound(text, each) for each in served for text in kernel.restrictions_for(each))),
        compiled=tuple(kernel.parameters),
    )


def extent(given: Extent, case: Case, params: Params) -> tuple[int, int, int]:
    """Fractions are rounded up, so that `n / BLOCK` covers n. Raises InputError."""
    parts = [given] if isinstance(given, int | str) else list(given)
    columns = {name: np.array([v], object if isinstance(v, str) else float) for name, v in params.items()}
    values = [Expression(_bound(str(part), case), params)(columns, 1)[0] for part in parts]
    if not 1 <= len(values) <= 3 or not all(0 <= value < 2**31 for value in values):
        raise InputError(f"{given!r} must come to one to three numbers from 0 to 2^31 - 1")
    x, y, z, *_ = *map(math.ceil, values), 1, 1
    return x, y, z


def _bound(text: str, case: Case) -> str:
    """The expression with the case's sizes and types in place of their names."""
    values: dict[str, int | str] = {**case.types, **case.sizes}

    class Binder(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(values[node.id]) if node.id in values else node

    try:
        return ast.unparse(Binder().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return text  # Expression says what is wrong with it


def _smaller(case: Case, cases: list[Case]) -> list[dict[str, int]]:
    """Its smaller cases of the same types, which one entry of a header serves, and fractions of its size."""
    sizes = [
        dict(other.sizes)
        for other in cases
        if other.types == case.types and math.prod(other.sizes.values()) < math.prod(case.sizes.values())
    ]
    parts = (case.sizes.get(BYTES, 0) // divisor for divisor in _SMALLER)
    shrunk = [{**case.sizes, BYTES: part} for part in parts if part >= _LEAST_BYTES]
    return sizes + [each for each in shrunk if each not in sizes]
