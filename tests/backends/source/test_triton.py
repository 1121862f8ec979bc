"""A Triton function is compiled to the binary that its own launcher would make."""

import json
from pathlib import Path

import pytest

from hotshape.backends.source.measuring.cubins import CompilerProcess
from hotshape.support.compiler import CompileError

triton = pytest.importorskip("triton", reason="Triton is not installed")

TUNER = """
import triton, triton.language as tl
from hotshape import Kernel

@triton.jit(OPTIONS)
def copy(x, out, n ANNOTATION, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n), at < n)

kernel = Kernel(language="triton", function=copy, grid=1, parameters={"BLOCK": [512]}, default={"BLOCK": 512},
                arguments=dict, reference=dict)
"""


@pytest.fixture(scope="module")
def compiler():
    process = CompilerProcess()
    yield process
    process.close()


def compiled(compiler, file, n=64, params=None):
    arguments = {"x": ["float32", None], "out": ["float32", None], "n": ["int32", n]}
    request = {"language": "triton", "file": str(file), "variant": 0, "arch": "sm_90", "arguments": arguments}
    return compiler.compile(json.dumps(request | {"params": {"BLOCK": 512} if params is None else params}))


def write(folder, options="", annotation=""):
    file = Path(folder, "tuning_copy.py")
    file.write_text(TUNER.replace("OPTIONS", options).replace("ANNOTATION", annotation))
    return file


@pytest.mark.parametrize(
    ("options", "annotation", "n", "n_type", "aligned"),
    [
        ("", "", 64, "i32", [0, 1, 2]),
        ("", "", 1, "constexpr", [0, 1]),
        ("", "", 2**32 + 1, "i64", [0, 1]),
        ("", ": tl.int64", 64, "i64", [0, 1, 2]),
        ("do_not_specialize=['x', 'n']", "", 1, "i32", [1]),
        ("do_not_specialize_on_alignment=['out', 'n']", "", 64, "i32", [0]),
    ],
)
def test_the_binary_is_specialised_as_triton_documents(
    compiler, tmp_path, options, annotation, n, n_type, aligned
):
    from hotshape.backends.source.tuners import load

    file = write(tmp_path, options, annotation)
    signature = {"x": "*fp32", "out": "*fp32", "n": n_type, "BLOCK": "constexpr"}
    constants = {"BLOCK": 512} | ({"n": n} if n_type == "constexpr" else {})
    attributes = {(place,): [["tt.divisibility", 16]] for place in aligned}
    source = triton.compiler.ASTSource(load(file)[0].function, signature, constants, attributes)
    wanted = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    binary = compiled(compiler, file, n)
    assert binary.path.read_bytes() == wanted.asm["cubin"]
    assert dict(binary.arguments) == {name: kind for name, kind in signature.items() if kind != "constexpr"}


@pytest.mark.parametrize(
    ("params", "complaint"),
    [({}, "BLOCK of the Triton function is neither"), ({"num_ctas": 2}, "takes no num_ctas")],
)
def test_names_that_do_not_fit_the_function_are_explained(compiler, tmp_path, params, complaint):
    with pytest.raises(CompileError, match=complaint):
        compiled(compiler, write(tmp_path), params=params)
