"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import importlib
import pkgutil
import signal
import sys
from typing import Annotated

import typer

import hotshape
from hotshape.cli import commands, guards
from hotshape.errors import HotshapeError

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}").register(app)
guards.bound_numbers(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hotshape {hotshape.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make an application's GPU kernels faster without changing the application.

    \b
    Example:
      hotshape optimize -- python serve.py
    """


def main() -> None:
    try:
        with guards.system_errors_as_sentences(), guards.standard_output():
            app(prog_name="hotshape")
    except HotshapeError as error:
        from hotshape.report.terminal import warn

        warn(str(error))
        sys.exit(error.exit_status)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
