"""A problem in hipBLASLt's words: as a YAML entry, as a command line, and as the cells of a result row."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from hotshape.records.problem import Problem

Fields = dict[str, bool | int | float | str]

INPUT_ONLY_TYPES = {"f4e2m1": "f4_r", "f6_r": "f6_r", "bf6_r": "bf6_r"}  # of the MX formats
TYPES = {
    **{name: f"{name}_r" for name in ("f16", "bf16", "f32", "f64", "i8", "i32")},
    "f8e4m3": "f8_r",
    "f8e5m2": "bf8_r",
    "f8e4m3fnuz": "f8_fnuz_r",
    "f8e5m2fnuz": "bf8_fnuz_r",
    **INPUT_ONLY_TYPES,
}
# On the command line and in result rows, and in YAML.
COMPUTE_TYPES = {
    "f32": ("f32_r", "c_f32_r"),
    "tf32": ("xf32_r", "c_xf32_r"),
    "f64": ("f64_r", "c_f64_r"),
    "i32": ("i32_r", "c_i32_r"),
    "f32_fast_f16": ("f32_f16_r", "c_f32_fast_f16_r"),
    "f32_fast_bf16": ("f32_bf16_r", "c_f32_fast_bf16_r"),
}
BLOCK_SCALES = {str(code): code for code in (*range(3, 9), 1001)}
_SCALES = {"none": 0, "scalar": 1, "vector": 2, **BLOCK_SCALES}
_ACTIVATIONS = ("none", "relu", "gelu", "swish", "clamp")
_SHAPE_COLUMNS = ("transA", "transB", "batch_count", "m", "n", "k")


class OverrideKey(NamedTuple):
    """What the library matches a call by, in result rows' words. Calls that agree in it share one entry."""

    transA: str
    transB: str
    batch_count: str
    m: str
    n: str
    k: str
    a_type: str
    b_type: str  # empty for a library that ignores it
    c_type: str
    compute_type: str

    @classmethod
    def of(cls, cells: Mapping[str, str], with_b_type: bool) -> "OverrideKey":
        key = cls(*(_any_fp8(cells.get(name, "")) for name in cls._fields))
        return key if with_b_type else key._replace(b_type="")


def obstacle(problem: Problem, columns: Collection[str]) -> str | None:
    """Why a bench that prints these columns cannot replay the problem, or None if it can."""
    if problem.unknown:
        return "the call uses " + ", ".join(f"{name}={value}" for name, value in problem.unknown)
    others = (problem.c_type, problem.d_type, problem.scale_type, problem.bias_type or "f32")
    for what, names, known in (
        ("type", (problem.a_type, problem.b_type), TYPES),
        ("type", others, TYPES.keys() - INPUT_ONLY_TYPES.keys()),
        ("compute type", (problem.compute_type,), COMPUTE_TYPES),
        ("scaling", (problem.scale_a, problem.scale_b), _SCALES),
        ("activation", (problem.activation,), _ACTIVATIONS),
    ):
        if strange := [name for name in names if name not in known]:
            return f"the hipblaslt back end does not know the {what} {strange[0]}"
    if (problem.swizzle_a or problem.swizzle_b) and "swizzle_a" not in columns:
        return "this hipblaslt-bench is too old for swizzled operands"
    return None


def entry(problem: Problem) -> Fields:
    """The keys of a YAML entry. Those that older builds lack appear only where the problem needs them."""
    fields: Fields = {"function": "matmul", "M": problem.m, "N": problem.n, "K": problem.k}
    matrices = dict(zip("abcd", (problem.a, problem.b, problem.c, problem.d), strict=True))
    fields |= {f"ld{name}": matrix.ld for name, matrix in matrices.items()}
    fields |= {f"stride_{name}": m.stride if m.batch > 1 else m.ld * m.cols for name, m in matrices.items()}
    fields |= {"alpha": 1.0, "beta": 0.0 if problem.beta_zero else 1.0}
    fields |= {"transA": problem.trans_a, "transB": problem.trans_b, "batch_count": problem.batch}
    fields |= {f"{name}_type": TYPES[matrix.dtype] for name, matrix in matrices.items()}
    fields |= {
        "scale_type": TYPES[problem.scale_type],
        "compute_type": COMPUTE_TYPES[problem.compute_type][1],
    }
    optional: Fields = {
        "scaleA": _SCALES[problem.scale_a],
        "scaleB": _SCALES[problem.scale_b],
        "scaleC": int(problem.scale_c),
        "scaleD": int(problem.scale_d),
        "swizzleA": problem.swizzle_a,
        "swizzleB": problem.swizzle_b,
        "activation_type": problem.activation != "none" and problem.activation,
    }
    fields |= {name: value for name, value in optional.items() if value}
    if problem.bias_type:
        fields |= {"bias_vector": True, "bias_source": "d", "bias_type": TYPES[problem.bias_type]}
    return fields


def overlaps(problem: Problem) -> bool:
    """Whether a stride is so small that the bench would raise it, unless given --any_stride."""
    return problem.batch > 1 and any(
        m.stride < m.ld * m.cols for m in (problem.a, problem.b, problem.c, problem.d)
    )


def flags(fields: Fields) -> list[str]:
    words = []
    for name, value in fields.items():
        flag = f"-{name.lower()}" if name in ("M", "N", "K") else f"--{name}"
        if value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return words


def yaml_line(fields: Fields) -> str:
    """As the library's own profile has it. All words come from the tables here, so none needs quoting."""
    pairs = (f"{name}: {str(v).lower() if isinstance(v, bool) else v}" for name, v in fields.items())
    return f"- {{{', '.join(pairs)}}}\n"


def options(problem: Problem) -> Fields:
    """The same for the command line."""
    fields = entry(problem) | {"compute_type": COMPUTE_TYPES[problem.compute_type][0]}
    del fields["function"]
    return fields | {"any_stride": overlaps(problem)}


def arguments(problem: Problem) -> list[str]:
    return flags(options(problem))


def cells(problem: Problem) -> dict[str, str]:
    """A problem's sizes, types and epilogue, as a result row has them."""
    values = (problem.trans_a, problem.trans_b, problem.batch, problem.m, problem.n, problem.k)
    types = dict(zip("abcd", (problem.a_type, problem.b_type, problem.c_type, problem.d_type), strict=True))
    switches = {
        "bias_vector": problem.bias_type is not None,
        "swizzle_a": problem.swizzle_a,
        "swizzle_b": problem.swizzle_b,
    }
    return {
        **dict(zip(_SHAPE_COLUMNS, map(str, values), strict=True)),
        **{f"{name}_type": TYPES.get(dtype, dtype) for name, dtype in types.items()},
        "compute_type": COMPUTE_TYPES.get(problem.compute_type, (problem.compute_type,))[0],
        "activation_type": problem.activation,
        **{name: str(int(on)) for name, on in switches.items()},
    }


def shape(row: Mapping[str, str]) -> tuple[str, ...]:
    """The cells that every build prints."""
    return tuple(row.get(name, "") for name in _SHAPE_COLUMNS)


def identifying_cells(problem: Problem) -> dict[str, str]:
    """All that tell a problem's result row from others. Not strides, which the bench changes."""
    layout = {name: str(getattr(problem, name)) for name in ("lda", "ldb", "ldc", "ldd")}
    named = {name: _any_fp8(cell) for name, cell in cells(problem).items()}
    return named | layout | {"beta": "0" if problem.beta_zero else "1"}


def describes(row: Mapping[str, str], problem: Problem) -> bool:
    return all(_any_fp8(row.get(name, cell)) == cell for name, cell in identifying_cells(problem).items())


def _any_fp8(cell: str) -> str:
    """Some builds have one name for both encodings of FP8, and mean the one that the GPU has."""
    return cell.replace("_fnuz", "")
