"""Flags that several commands share, and a way to declare related flags as one dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Budget = Annotated[str, Option(metavar="TIME", help="Wall time for everything, such as 90s or 1h.")]
Cublas = Annotated[Path | None, Option(metavar="PATH", help="The cuBLAS library, or its folder.")]
Devices = Annotated[str | None, Option(metavar="LIST", help="Such as 0,1 or all. [default: the first]")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the table.")]
Report = Annotated[bool, Option(envvar="HOTSHAPE_REPORT", help="Write report.html.")]
Seed = Annotated[int, Option(metavar="N", help="For the search and the order of samples.")]
Strategy = Annotated[str | None, Option(metavar="NAME", help="How to search. [default: surrogate]")]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags, and hand the command the dataclass."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        members = inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        flat += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @functools.wraps(command)
    def regrouping(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(**{field.name: flags.pop(field.name) for field in dataclasses.fields(group)})
        command(**flags)

    regrouping.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regrouping.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return regrouping
