"""Whether an output holds the right values."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hotshape.records.trial import Verification

Array = NDArray[Any]  # flat
_TOLERANCES = {8: 1e-12, 4: 1e-5}  # by a float's bytes; shorter ones get two units in the last place
_MEDIAN_SAMPLE = 65521  # values


def compare(name: str, got: Array, expected: Array, tolerance: float | None) -> Verification:
    wrong, error = wrong_places(got, expected, tolerance)
    if not len(wrong):
        return Verification(True, error)
    first = f"{name}[{wrong[0]}] is {got[wrong[0]]!s} where {expected[wrong[0]]!s} is right"
    return Verification(False, reason=f"{first}, and {len(wrong):,} of {len(got):,} values are wrong")


def wrong_places(got: Array, expected: Array, tolerance: float | None) -> tuple[NDArray[np.intp], float]:
    """With the largest error, as a share of the allowed one.

    A float may be off by `tolerance` times the sum of its own magnitude and the median one.
    """
    differs = np.flatnonzero(got != expected)
    shares = np.full(len(differs), np.inf)
    if len(differs) and (usual := usual_tolerance(expected.dtype)) is not None:
        with np.errstate(all="ignore"):
            ours, theirs = _widened(got[differs]), _widened(expected[differs])
            scale = np.abs(theirs) + median_magnitude(expected)
            shares = np.abs(ours - theirs) / ((usual if tolerance is None else tolerance) * scale)
        shares[np.isnan(shares)] = np.inf
        shares[np.isnan(ours) & np.isnan(theirs)] = 0
    return differs[shares > 1], float(shares.max(initial=0.0))


def usual_tolerance(dtype: np.dtype[Any]) -> float | None:
    """None for what is no float, and must be equal."""
    try:
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    except (ValueError, TypeError):
        return None
    return _TOLERANCES.get(info.bits // 8, 2 * float(info.eps))


def median_magnitude(floats: Array) -> float:
    sample = np.abs(_widened(floats[:: len(floats) // _MEDIAN_SAMPLE + 1]))
    finite = sample[np.isfinite(sample)]
    return float(np.median(finite)) if len(finite) else 0.0


def _widened(floats: Array) -> Array:
    return floats.astype(np.complex128 if floats.dtype.kind == "c" else np.float64)
