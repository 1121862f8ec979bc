"""A compiler process: a line of JSON in for each kernel, and one out. It needs no GPU."""

import functools
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hotshape.backends.cuda.device.nvrtc import Nvrtc
from hotshape.errors import HotshapeError
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir, write_whole

_TRITON_OPTIONS = ("num_warps", "num_stages", "maxnreg")
_nvrtc = functools.cache(Nvrtc)


def _stored(cubin: bytes, symbol: str) -> dict[str, Any]:
    content = digest(cubin)
    path = cache_dir() / "kernels" / f"{content}.cubin"
    if not path.exists() or path.read_bytes() != cubin:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, cubin)
    return {"path": str(path), "symbol": symbol, "content": content}


def _cuda(nvrtc: str, arch: str, source: str, symbol: str, options: list[str]) -> dict[str, Any]:
    return _stored(_nvrtc(Path(nvrtc)).cubin(source, arch, options), symbol)


def _triton(
    file: str, variant: int, arch: str, arguments: dict[str, tuple[str, Any]], params: dict[str, Any]
) -> dict[str, Any]:
    """Triton's own launcher binds, specialises and compiles. An array comes as its type and None."""
    import importlib

    from hotshape.backends.source.tuners import load

    triton = importlib.import_module("triton")
    function = load(Path(file))[variant].function
    if unknown := {*params, *arguments} - {*function.arg_names, *_TRITON_OPTIONS}:
        raise HotshapeError(f"the Triton function takes no {', '.join(sorted(unknown))}")
    given = {
        name: triton.MockTensor(dtype) if value is None else value
        for name, (dtype, value) in arguments.items()
    } | params
    if missing := [p.name for p in function.params if p.name not in given and not p.has_default]:
        raise HotshapeError(f"{missing[0]} of the Triton function is neither an argument nor a parameter")
    target = triton.backends.compiler.GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    # All that the launcher asks of its driver when it only compiles. The real one needs PyTorch.
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: arch,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    compiled = function.warmup(grid=(1,), **given)
    facts = compiled.metadata
    if getattr(facts, "global_scratch_size", 0):
        raise HotshapeError("it needs Triton's global scratch memory, which hotshape does not provide")
    return _stored(compiled.asm["cubin"], facts.name) | {
        "threads": 32 * facts.num_warps,
        "shared_bytes": facts.shared,
        "arguments": [each for each in compiled.src.signature.items() if each[1] != "constexpr"],
    }


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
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
