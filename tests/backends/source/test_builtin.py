"""The built-in tuners, without a GPU: their cases, their references, and that they compile."""

import ctypes

import numpy as np
import pytest

from hotshape import Case
from hotshape.backends.source.cases import space_for
from hotshape.backends.source.code import Code
from hotshape.backends.source.measuring.case_data import make_case_data
from hotshape.backends.source.measuring.comparison import compare
from hotshape.backends.source.measuring.libraries import LibraryCompiler, find_compiler
from hotshape.backends.source.tuners import find_tuners, load
from hotshape.engine.search.grid import Grid
from hotshape.errors import UnavailableError
from tests.backends.source.support import EXAMPLES

TUNERS = find_tuners([EXAMPLES])
BUILT_IN = list(find_tuners([]))


def code_of(name, variant=0):
    return Code(load(TUNERS[name])[variant], TUNERS[name])


def need(compiler):
    try:
        return find_compiler(compiler)
    except UnavailableError as error:
        pytest.skip(str(error))


def variants(code, case):
    """The default, and the last configuration."""
    space = space_for(code.kernel, case)
    grid = Grid(space)
    last = dict(zip(space.names, grid.configs(next(grid.walk()))[-1], strict=True))
    return [code.text(case, params) for params in (code.kernel.default_for(case), last)]


def numbers(array):
    return [high * 2**64 + low for low, high in array.tolist()] if array.dtype.names else array.tolist()


def test_merge_has_rocprims_48_combinations_and_its_restrictions():
    cub, rocprim = load(TUNERS["device_merge"])
    assert len(cub.cases) == len(rocprim.cases) == 48
    sizes = {tuple(case.types.values()): Grid(space_for(rocprim, case)).size for case in rocprim.cases}
    assert sizes["int8_t", "empty_type"] == 160 and sizes["int", "int"] == 101
    assert sizes["rocprim::int128_t", "rocprim::int128_t"] == 52


@pytest.mark.parametrize("variant", [0, 1], ids=["cub", "rocprim"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_references_agree_with_plain_python_on_varied_data(name, variant):
    code = code_of(name, variant)
    for case in code.kernel.cases:
        assert Grid(space_for(code.kernel, case)).size >= 16, case
        arguments, expected, _ = make_case_data(code, Case(types=case.types, sizes={"bytes": 8000}))
        first = numbers(next(iter(arguments.values())))
        assert len(set(first)) > 100
        if name == "device_reduce":
            assert expected["total"] == np.array(sum(first)).astype(arguments["total"].dtype)
        elif name == "device_scan":
            assert (int(expected["sums"][-1]) - sum(first)) % 256 == 0
        else:
            order = sorted(range(len(first)), key=first.__getitem__)
            assert numbers(expected["keys_out"]) == sorted(first) != first
            assert ("values_out" in expected) == (case.types["value_type"] != "empty_type")
            if "values_out" in expected:
                assert np.array_equal(expected["values_out"], arguments["values"][order])
        for output, values in expected.items():
            assert not compare(output, arguments[output], values, 0).passed


def test_merge_compiles_for_rocprim_on_gfx90a():
    need("hipcc")
    code = code_of("device_merge", 1)
    cases, tuned = (code.kernel.cases[0], code.kernel.cases[-1]), {"block_size_x": 256, "ipt": 8}
    texts = [code.text(case, params) for case in cases for params in ({}, tuned)]
    for binary in LibraryCompiler(code, "gfx90a").compile(texts):
        assert b"gfx90a" in binary.path.read_bytes() and binary.symbol.encode() in binary.path.read_bytes()


@pytest.mark.parametrize("name", ["device_reduce", "device_scan", "device_radix_sort"])
def test_rocprims_wrappers_compile_for_gfx90a_up_to_their_largest_blocks(name):
    need("hipcc")
    code = code_of(name, 1)
    texts = [text for case in (code.kernel.cases[0], code.kernel.cases[-1]) for text in variants(code, case)]
    for binary in LibraryCompiler(code, "gfx90a").compile(texts):
        assert b"gfx90a" in binary.path.read_bytes() and binary.symbol.encode() in binary.path.read_bytes()


@pytest.mark.parametrize(("name", "arch"), [("scale", "sm_90"), ("scale_hip", "gfx90a")])
def test_host_template_examples_compile(name, arch):
    code = code_of(name)
    need(code.kernel.language)
    for binary in LibraryCompiler(code, arch).compile(variants(code, code.kernel.cases[0])):
        assert binary.symbol.encode() in binary.path.read_bytes()


def test_the_four_cub_wrappers_compile_and_load():
    """In one file, since CUB's headers take most of the time."""
    need("nvcc")
    codes = [code_of(name) for name in BUILT_IN]
    whole = code_of("device_merge")
    whole.prelude = "\n".join(code.prelude for code in codes)
    texts = [variants(code, code.kernel.cases[-1])[1] for code in codes]
    for binary in LibraryCompiler(whole, "sm_90").compile(texts):
        assert ctypes.CDLL(str(binary.path))[binary.symbol]
