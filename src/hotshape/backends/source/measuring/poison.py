"""Wrong values to put in an output before a call, so that what the call leaves unwritten shows.

Not every element may be poisoned: a kernel may read its output, add to it, or rightly leave a part alone.
So the poison is narrowed until the tuner's reference, and then its default kernel, give the right result
in spite of it. Every candidate must then do the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hotshape.backends.source.measuring.comparison import (
    Array,
    median_magnitude,
    usual_tolerance,
    wrong_places,
)

_ATTEMPTS = 4

# Given the output's content before a call: None if every output ends right, or else its content afterwards.
Run = Callable[[Array], Array | None]


@dataclass(frozen=True)
class Poison:
    initial: Array
    expected: Array
    tolerance: float | None
    mask: NDArray[np.bool_]  # the elements that are poisoned

    def narrowed(self, run: Run) -> "Poison | None":
        """To elements whose earlier values do not matter to `run`, whose last call had this very poison."""
        poison, content = self, _wrong_values(self.expected)
        for _ in range(_ATTEMPTS):
            if not poison.mask.any():
                break
            np.copyto(content, self.initial, where=~poison.mask)
            if (got := run(content)) is None:
                return poison
            # What was left alone goes first, since it may be the input from which the rest went wrong.
            untouched = poison.mask & (got == content)
            poison = (
                replace(poison, mask=poison.mask & ~untouched) if untouched.any() else poison.right_in(got)
            )
        return None

    def right_in(self, got: Array) -> "Poison":
        """Without the elements that are wrong there."""
        mask = self.mask.copy()
        mask[wrong_places(got, self.expected, self.tolerance)[0]] = False
        return replace(self, mask=mask)


def _wrong_values(expected: Array) -> Array:
    """Finite, and small where they are integers, since the kernel may take them for a count or an index."""
    values = np.zeros_like(expected)
    if usual_tolerance(expected.dtype) is None:
        step = expected.itemsize
        values.view(np.uint8)[::step] = expected.view(np.uint8)[::step] != 1  # the lowest byte
    else:
        magnitude = 1.5 * (median_magnitude(expected) or 1)  # with the other sign, beyond any tolerance
        with np.errstate(all="ignore"):
            values[:] = magnitude
            values[expected.real >= 0] = -magnitude
    return values
