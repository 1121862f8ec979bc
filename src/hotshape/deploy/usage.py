"""What a deployed program did with its winners."""

import msgspec

from hotshape.problem import Problem


class Usage(msgspec.Struct, frozen=True):
    """One process's calls of one problem."""

    problem: Problem
    process: int
    hits: int = 0
    misses: int = 0  # calls with no winner
    fallbacks: dict[str, int] = {}  # calls that had a winner and ran something else, by reason
