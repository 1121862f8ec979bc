from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

Tuners = Annotated[
    list[Path] | None, Argument(metavar="TUNER", help="Your tuning_<name>.py files, or folders of them.")
]


def list_tuners(tuners: Tuners = None) -> None:
    """Show the built-in tuners and your own; runs none of them.

    \b
    Example:
      hotshape kernel list examples/kernels
    """
    from hotshape.backends.source.tuners import find_tuners, listing

    print(listing(find_tuners(tuners or ())))


def register(app: Typer) -> None:
    app.command("list")(list_tuners)
