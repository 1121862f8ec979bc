"""A compiler process: a line of JSON in for each kernel, and one out. It needs no GPU."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from hotshape.backends.cuda.nvrtc import Nvrtc
from hotshape.errors import HotshapeError
from hotshape.files import cache_dir, write_whole
from hotshape.task import digest

_TRITON_OPTIONS = ("num_warps", "num_stages", "maxnreg")
_TRITON_TYPES = {"bool": "i1", "bfloat16": "bf16", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_ALIGNED = [["tt.divisibility", 16]]
_nvrtc = functools.cache(Nvrtc)


def _stored(cubin: bytes, symbol: str) -> dict[str, Any]:
    content = digest(cubin)
    if not (path := cache_dir() / "kernels" / f"{content}.cubin").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, cubin)
    return {"path": str(path), "symbol": symbol, "content": content}


def _cuda(nvrtc: str, arch: str, source: str, symbol: str, options: list[str]) -> dict[str, Any]:
    return _stored(_nvrtc(Path(nvrtc)).cubin(source, arch, options), symbol)


def _triton(
    file: str, variant: int, arch: str, arguments: dict[str, tuple[str, Any]], params: dict[str, Any]
) -> dict[str, Any]:
    """Specialised as Triton's own launcher would: on alignment, on multiples of 16, and on ones."""
    import importlib

    from hotshape.kernels.tuners import load

    triton = importlib.import_module("triton")
    function = load(Path(file))[variant].function
    if unknown := {*params, *arguments} - {*function.arg_names, *_TRITON_OPTIONS}:
        raise HotshapeError(f"the Triton function takes no {', '.join(sorted(unknown))}")
    signature, constants, attributes = {}, {}, {}
    for place, parameter in enumerate(function.params):
        name = parameter.name
        dtype, value = arguments.get(name, ("", params.get(name, parameter.default)))
        if not dtype and name not in params and not parameter.has_default:
            raise HotshapeError(f"{name} of the Triton function is neither an argument nor a parameter")
        integer = "int" in dtype and not parameter.do_not_specialize
        if not dtype or parameter.is_constexpr or (integer and value == 1):
            signature[name], constants[name] = "constexpr", value
            continue
        kind = _TRITON_TYPES.get(dtype) or dtype.replace("float", "fp").replace("uint", "u").replace(
            "int", "i"
        )
        signature[name] = f"*{kind}" if value is None else kind
        if value is None or (integer and value % 16 == 0):
            attributes[place,] = _ALIGNED
    compiled = triton.compile(
        triton.compiler.ASTSource(function, signature, constants, attributes),
        target=triton.backends.compiler.GPUTarget("cuda", int(arch.removeprefix("sm_")), 32),
        options={name: params[name] for name in _TRITON_OPTIONS if name in params},
    )
    facts = compiled.metadata
    if getattr(facts, "global_scratch_size", 0):
        raise HotshapeError("it needs Triton's global scratch memory, which hotshape does not provide")
    return _stored(compiled.asm["cubin"], facts.name) | {
        "threads": 32 * facts.num_warps,
        "shared_bytes": facts.shared,
        "arguments": [name for name in signature if name not in constants],
    }


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # compilers print
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = _cuda(**request) if request.pop("language") == "cuda" else _triton(**request)
        except HotshapeError as error:
            answer = {"error": str(error)}
        except Exception as error:
            last_line = str(error.__cause__ or error).strip().rpartition("\n")[2]
            answer = {"error": f"it does not compile: {type(error).__name__}: {last_line[:400]}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
