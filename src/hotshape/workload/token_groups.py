"""Problems that differ only in their token count: one layer, seen at several batch sizes or lengths."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from hotshape.records.problem import Problem

_FOLLOWS = -1  # in a key, marks a field that follows from the token count


class TokenGroup(NamedTuple):
    axis: Literal["n", "k"]
    members: tuple[Problem, ...]  # by rising token count

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(getattr(member, self.axis) for member in self.members)


def token_groups(problems: Iterable[Problem]) -> list[TokenGroup]:
    """Each problem is in exactly one group, which may have no other member."""
    groups: dict[Problem, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(group_key(problem), []).append(problem)
    return [
        TokenGroup(key.token_axis, tuple(sorted(members, key=lambda member: (member.n, member.k))))
        for key, members in groups.items()
    ]


def group_key(problem: Problem) -> Problem:
    """Equal for the members of one group. It is only a key, and no valid problem."""
    return replace(problem, **dict.fromkeys(_followers(problem), _FOLLOWS))


def with_tokens(problem: Problem, tokens: int) -> Problem:
    """The member of `problem`'s group that has this token count.

    Raises ValueError if a padded leading dimension leaves no room for so many.
    """
    followers = _followers(problem)
    fields = {name: getattr(problem, name) for name in problem.__struct_fields__ if name not in followers}
    return Problem.of(dtype=fields.pop("a_type"), **fields, **{problem.token_axis: tokens})


def _followers(problem: Problem) -> list[str]:
    """The token count, and the strides that are packed around it.

    On its axis the token count is always a matrix's columns, except in B of a TT call.
    """
    axis = problem.token_axis
    followers: list[str] = [axis]
    for operand in "bcd" if axis == "n" else "ab":
        matrix = getattr(problem, operand)
        tokens_are_rows = operand == "b" and axis == "n" and problem.trans_b == "T"
        if tokens_are_rows and matrix.ld == matrix.rows:
            followers.append("ldb")
        if matrix.stride == matrix.ld * matrix.cols:
            followers.append(f"stride_{operand}")
    return followers
