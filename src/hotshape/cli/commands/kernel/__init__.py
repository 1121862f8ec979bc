"""The `kernel` group. As in the folder above, each module has `register(app)` and is found without a list."""

import importlib
import pkgutil

from typer import Typer

_HELP = """Work with any parameterised kernel.

\b
Example:
  hotshape kernel replay cache.json --max-fevals 100 --seeds 10
"""


def register(app: Typer) -> None:
    group = Typer(help=_HELP, no_args_is_help=True, rich_markup_mode=None)
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").register(group)
    app.add_typer(group, name="kernel")
