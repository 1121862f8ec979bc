"""What a tuner file declares: a kernel and its cases."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from hotshape.errors import InputError
from hotshape.records.space import Value

Language = Literal["c", "cuda", "nvcc", "hipcc", "triton"]
Params = Mapping[str, Value]
Extent = int | str | Sequence[int | str]  # up to three numbers or expressions

NO_VALUE = "empty_type"  # rocPRIM's name for the value type of keys alone
BYTES = "bytes"  # the size that --size sets
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
TYPE_NAME = re.compile(r"[A-Za-z_][\w :<>,*]*", re.ASCII)
INT128 = np.dtype([("low", "<u8"), ("high", "<i8")])
_DTYPES: dict[str, Any] = {
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"char": "i1", "short": "i2", "int": "i4", "unsigned": "u4", "long": "i8", "long long": "i8"},
    **{"unsigned char": "u1", "unsigned short": "u2", "unsigned int": "u4", "unsigned long long": "u8"},
    **{"half": "f2", "float": "f4", "double": "f8", "nv_bfloat16": "bfloat16", "int128_t": INT128},
}


def plain_type(name: str) -> str:
    """half for rocprim::half and __half."""
    return name.rpartition("::")[2].lstrip("_")


@dataclass(frozen=True, kw_only=True)
class Case:
    """One combination of types and sizes, which gets a winner of its own."""

    types: Mapping[str, str] = field(default_factory=dict)  # as the source spells them
    sizes: Mapping[str, int] = field(default_factory=dict)
    weight: float = 1.0  # how often it runs, beside the other cases

    def __post_init__(self) -> None:
        _require(_named(self.types) and _named(self.sizes), "`types` and `sizes` must be dicts by name")
        for name, spelling in self.types.items():
            _require(
                isinstance(spelling, str) and TYPE_NAME.fullmatch(spelling),
                f'the type {name} is {spelling!r}; spell it as in the source, such as "float"',
            )
        for name, size in self.sizes.items():
            _require(type(size) is int and size >= 0, f"the size {name} is {size!r}; give an int from 0 up")
        _require(0 < self.weight < math.inf, "a case's weight must be above 0")

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in (*self.types.items(), *self.sizes.items()))

    def dtype(self, name: str) -> np.dtype[Any]:
        """NumPy's counterpart of `types[name]`. Raises TypeError if there is none."""
        import ml_dtypes  # noqa: F401 - teaches NumPy the names of bfloat16 and the 8-bit types

        spelling = plain_type(self.types[name])
        dtype: np.dtype[Any] = np.dtype(_DTYPES.get(spelling, spelling))
        return dtype


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A file `tuning_<name>.py` assigns one to `kernel`. docs/kernels.md describes each field."""

    language: Language
    function: Any  # its name in the source, or the Triton function itself
    source: str | Path | None = None  # sees parameters and types as macros
    template: str | Path | None = None  # or sees them as Jinja variables
    prelude: str | Path = ""  # code that no parameter affects, which host templates then compile together
    flags: Sequence[str] = ()
    parameters: Mapping[str, Sequence[Value]]
    restrictions: Sequence[str] | Callable[[Case], Sequence[str]] = ()
    # Empty: what the source does when it is given no parameter.
    default: Params | Callable[[Case], Params]
    cases: Sequence[Case] = field(default_factory=lambda: [Case()])
    # NumPy arrays and scalars by name, in the function's order.
    arguments: Callable[[Case, np.random.Generator], Mapping[str, Any]]
    # From the arguments, by name, to what each output must hold afterwards; None for scratch.
    reference: Callable[..., Mapping[str, Any]]
    tolerance: float | None = None  # relative; None: by the output's type
    grid: Extent | None = None
    block: Extent | None = None
    shared_bytes: int | str = 0

    def __post_init__(self) -> None:
        languages = get_args(Language)
        _require(self.language in languages, f"`language` must be one of {', '.join(languages)}")
        if self.language == "triton":
            _require(hasattr(self.function, "arg_names"), "`function` must be a plain @triton.jit function")
        else:
            _require(NAME.fullmatch(str(self.function)), "`function` must be the function's name")
            _require((self.source is None) != (self.template is None), "give one of `source` and `template`")
        _require(self.grid is not None or self.language not in ("cuda", "triton"), "it needs a `grid`")
        _require(self.block is not None or self.language != "cuda", "it needs a `block`")
        _require(_texts(self.flags), "`flags` must be a list of strings")
        _require(callable(self.arguments), "`arguments` must be a function of a case and a generator")
        _require(callable(self.reference), "`reference` must be a function of the arguments")
        _require(self.tolerance is None or 0 <= self.tolerance < 1, "`tolerance` must be from 0 to below 1")
        _require(self.parameters and _named(self.parameters), "`parameters` must be a dict of lists by name")
        for name, values in self.parameters.items():
            _require(
                isinstance(values, list | tuple | range) and values and all(map(_is_value, values)),
                f"the parameter {name} needs a list of Python numbers or one-line strings",
            )
        self._check_cases()

    def default_for(self, case: Case) -> dict[str, Value]:
        return dict(self.default(case) if callable(self.default) else self.default)

    def restrictions_for(self, case: Case) -> Sequence[str]:
        return self.restrictions(case) if callable(self.restrictions) else self.restrictions

    def _check_cases(self) -> None:
        cases = self.cases
        _require(cases and all(isinstance(c, Case) for c in cases), "`cases` must be a list of Case")
        _require(len({case.label for case in cases}) == len(cases), "two cases are the same; drop one")
        for case in cases:
            _require(
                (list(case.types), list(case.sizes)) == (list(cases[0].types), list(cases[0].sizes)),
                "every case must name the same types and sizes, in one order",
            )
            names = [*self.parameters, *case.types, *case.sizes]
            _require(len(set(names)) == len(names), "parameters, types and sizes need different names")
            _require(_texts(self.restrictions_for(case)), "`restrictions` must be a list of strings")
            default = self.default_for(case)
            _require(
                (not default or default.keys() == self.parameters.keys())
                and all(map(_is_value, default.values())),
                f"`default` must give a value to each of {', '.join(self.parameters)}",
            )


def _named(mapping: Any) -> bool:
    return isinstance(mapping, Mapping) and all(NAME.fullmatch(str(name)) for name in mapping)


def _texts(texts: Any) -> bool:
    return isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)


def _is_value(value: Any) -> bool:
    if type(value) is str:
        return value.isprintable()
    return type(value) in (bool, int, float) and abs(value) < 2**63


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise InputError(complaint)
