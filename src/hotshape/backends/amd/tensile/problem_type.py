"""A GEMM's types and transposes in TensileLite's letters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hotshape.records.dtypes import is_fp8
from hotshape.records.problem import Problem

_LETTERS = {"f16": "H", "bf16": "B", "f32": "S", "f64": "D", "i8": "I8", "i32": "I"}
_LETTERS |= {"f8e4m3": "F8", "f8e5m2": "B8", "f8e4m3fnuz": "F8N", "f8e5m2fnuz": "B8N"}
_INPUTS = {
    **{(dtype, dtype): letter for dtype, letter in _LETTERS.items() if dtype != "i32"},
    ("f8e4m3", "f8e5m2"): "F8B8",
    ("f8e5m2", "f8e4m3"): "B8F8",
    ("f8e4m3fnuz", "f8e5m2fnuz"): "F8B8N",
    ("f8e5m2fnuz", "f8e4m3fnuz"): "B8F8N",
}
_ACCUMULATORS = {"f32": "S", "tf32": "S", "f64": "D", "i32": "I"}
_TF32 = "X"
_FP8 = re.compile(r"((?:[FB]8){1,2})N?")
# By the inputs and the accumulator. Inputs of fp8 give any floating type but f64.
_OUTPUTS = {"HS": "H S", "BS": "B H S", "SS": "S", "XS": "S", "DD": "D", "I8I": "I8 I", "I8S": "I8 I H B"}


class ProblemType(NamedTuple):
    """What the sizes of one generator config have in common."""

    data: str  # X for f32 data that is multiplied as tf32
    destination: str
    compute: str
    trans_a: str
    trans_b: str

    @classmethod
    def of(cls, problem: Problem) -> "ProblemType":
        """Raises ValueError, with the cause, for a problem that no config is written for."""
        if problem.unknown or problem.swizzle_a or problem.swizzle_b:
            raise ValueError("it uses " + (", ".join(name for name, _ in problem.unknown) or "swizzling"))
        if not {problem.scale_a, problem.scale_b} <= {"none", "scalar", "vector"}:
            raise ValueError("it is scaled by blocks")
        try:
            data = _TF32 if problem.arithmetic == "tf32" else _INPUTS[problem.a_type, problem.b_type]
            letters = data, _LETTERS[problem.c_type], _ACCUMULATORS[problem.compute_type]
        except KeyError as error:
            raise ValueError(f"TensileLite has no letter for {error.args[0]}") from None
        data, output, compute = letters
        outputs = _OUTPUTS.get(data + compute, "").split()
        if _FP8.fullmatch(data) and compute == "S":
            outputs = ["S", "H", "B", *(name + "N" * data.endswith("N") for name in ("F8", "B8"))]
        if output not in outputs or problem.c_type != problem.d_type:
            raise ValueError(f"TensileLite has no kernels from {problem.a_type} to {problem.d_type}")
        return cls(*letters, problem.trans_a, problem.trans_b)

    @property
    def name(self) -> str:
        return f"{self.data}{self.destination}{self.compute}_{self.trans_a}{self.trans_b}"


def section(problem: Problem) -> dict[str, Any]:
    """The problem type of a config. Its epilogues are those of the shipped logic that it must join."""
    kind = ProblemType.of(problem)
    data = "S" if kind.data == _TF32 else kind.data
    fields: dict[str, Any] = {
        "OperationType": "GEMM",
        "DataType": data,
        "DestDataType": kind.destination,
        "ComputeDataType": kind.compute,
        "HighPrecisionAccumulate": data != kind.compute,
        "TransposeA": kind.trans_a == "T",
        "TransposeB": kind.trans_b == "T",
        "UseBeta": True,
        "Batched": True,
    }
    if kind.data == _TF32:
        fields["F32XdlMathOp"] = _TF32
    if kind.compute == "S":  # no kernel adds a bias to integer or f64 sums
        fields["UseBias"] = 1
    if data != "D":
        fields |= {"UseScaleAlphaVec": 1, "Activation": True, "ActivationType": "hipblaslt_all"}
    if is_fp8(problem.a_type):
        # Left to itself, TensileLite counts fp8 among the bias types, and then ends at it.
        halves = [kind.destination] if kind.destination in ("H", "B") else ["H", "B"]
        fields["BiasDataTypeList"] = ["S", *halves]
        fields["UseScaleAB"] = "Vector" if problem.scale_a == "vector" else "Scalar"
    if is_fp8(problem.d_type):
        fields["UseScaleCD"] = True
    return fields


def respelled(config: dict[str, Any], fnuz_letters: bool) -> dict[str, Any]:
    """A config with the letters that a version of TensileLite has for gfx942's fp8.

    That GPU has only the FNUZ encoding, whatever a log calls it. It is F8 in ROCm 6.4, and F8N later.
    """

    def respell(name: Any, value: Any) -> Any:
        letters = "DataType" in str(name) and _FP8.fullmatch(str(value).upper())
        return letters[1] + "N" * fnuz_letters if letters else value

    try:
        if config["LibraryLogic"]["ArchitectureName"] != "gfx942":
            return config
        problems = [
            [{name: respell(name, value) for name, value in fields.items()}, *searches]
            for fields, *searches in config["BenchmarkProblems"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError):  # TensileLite says what is wrong with it
        return config
    return config | {"BenchmarkProblems": problems}


def problem_from(fields: Mapping[str, Any], size: Sequence[int]) -> Problem:
    """The plain call that a config's problem type and one Exact size stand for. Raises ValueError."""

    def named(table: Mapping[Any, str], key: str, fallback: str) -> Any:
        letter = str(fields.get(key, fields.get(fallback))).upper()
        if (found := next((name for name in table if table[name] == letter), None)) is None:
            raise ValueError(f"its {key} {letter} is not known")
        return found

    a_type, b_type = named(_INPUTS, "DataType", "DataType")
    given = {"b_type": b_type, "d_type": named(_LETTERS, "DestDataType", "DataType")}
    if str(fields.get("F32XdlMathOp")).upper() == _TF32:
        given["compute_type"] = "tf32"
    if scaling := fields.get("UseScaleAB"):
        given["scale_a"] = given["scale_b"] = str(scaling).lower()
    trans = {f"trans_{x.lower()}": "T" if fields.get(f"Transpose{x}") else "N" for x in "AB"}
    m, n, batch, k = size
    return Problem.of(m, n, k, a_type, batch=batch, **trans, **given)
