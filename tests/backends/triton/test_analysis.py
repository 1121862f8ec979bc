"""What a kernel's source shows."""

import ast
import types

import pytest

from hotshape.backends.triton.measuring.analysis import decides_on_data

HELPERS = """
def peak(values): return tl.max(values)
def fetched(pointer): return tl.load(pointer)
def skipping(out, limit):
    if limit: tl.store(out, 0)
"""


@pytest.mark.parametrize(
    ("line", "decides"),
    [
        ("if tl.max(x) > 100: x = x / 2", True),
        ("if tl.load(flags + pid): return", True),
        ("y = tl.where(x.max() > 100, x / 2, x)", True),
        ("top = peak(x); tl.store(out, x, mask=top > 0)", True),
        ("while fetched(flags): pass", True),
        ("skipping(out, limit=x.sum())", True),
        ("for i in range(tl.load(flags).to(tl.int32)): pass", True),
        ("y = x if tl.atomic_add(flags, 1) else -x", True),
        ("y = tl.where(tl.load(flags + pid) > 0.5, x, 0)", True),
        ("y = tl.where(at < n, x, 0) / tl.sum(x)", False),
        ("if x.dtype == tl.float16 or x.shape[0] > 16 or pid == 0: skipping(out, n)", False),
        ("y = tl.where(tl.max(at) < n, x, 0)", False),
    ],
)
def test_decisions_on_data_are_found_through_names_and_calls(line, decides):
    kernel = f"def kernel(p, out, flags, n):\n at = tl.arange(0, B)\n x = tl.load(p + at, at < n)\n {line}"
    source = types.SimpleNamespace(definitions=ast.parse(kernel + HELPERS).body)
    assert decides_on_data(source) == decides
