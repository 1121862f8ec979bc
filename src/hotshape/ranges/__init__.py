"""One winner for a range of token counts: tune representatives, then check each winner around its own."""

from hotshape.ranges.run import tune

__all__ = ["tune"]
