"""Restrictions and features mean what they mean in Python, and can do nothing else."""

import numpy as np
import pytest

from hotshape.engine.search.expression import Expression
from hotshape.errors import InputError

COLUMNS = {"a": np.array([0.0, 3, 8]), "b": np.array([2.0, 0, 4]), "s": np.array(["x", "y", 1], object)}


def values(text):
    return Expression(text, COLUMNS)(COLUMNS, 3).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" -a + b * 2 - 1", [3, -4, -1]),
        ("a // 2 + a % 2 + b ** -1 * 0 if b else 7", [0, 7, 4]),
        ("min(a, b, 3) + max(a, b) + abs(-1)", [3, 4, 12]),
        ("ceil(a / 2) + floor(a / 2) + log2(8)", [3, 6, 11]),
        ("0 < a <= 3 or not b - 4", [0, 1, 1]),
        ("(a > 0) + (b > 0) - (a > b)", [1, 0, 1]),
        ("a and b", [0, 0, 4]),
        ("a % b == 0", [1, 0, 1]),
        ("a & (a - 1) == 0 and 1 << b > 4", [0, 0, 1]),
        ("s == 'x' or s in (1, 2)", [1, 0, 1]),
        ("a not in [0, 8] and a != 'x'", [0, 1, 0]),
        ("9 ** 9 ** 9 ** 9 > a", [1, 1, 1]),
        ("True", [1, 1, 1]),
    ],
)
def test_meaning(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print(a)", "is not arithmetic"),
        ("a.real", "is not arithmetic"),
        ("[a for a in b]", "is not arithmetic"),
        ("min(a)", "is not arithmetic"),
        ("c > 1", "c is not among the parameters a, b, s"),
        ("a in b", "a list of values"),
        ("a >", "not an expression"),
        ("1" + "+1" * 50_000, "not an expression"),
        ("s * 2 > 1", "calculates with text"),
        ("s", "calculates with text"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        values(text)
