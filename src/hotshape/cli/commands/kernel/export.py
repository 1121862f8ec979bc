from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer


def export(
    inputs: Annotated[
        list[Path], Argument(metavar="RESULTS", help="Folders that `kernel tune` wrote, or cache files.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="A folder for <algorithm>.hpp, or one header.")
    ],
    format: Annotated[str, Option(metavar="NAME", help="cpp or rocprim.")] = "cpp",
    existing: Annotated[
        Path | None, Option("--existing", "-e", metavar="PATH", help="Also keep these headers' entries.")
    ] = None,
    gpu: Annotated[
        str | None, Option(metavar="NAME", help="rocPRIM's name of the model. [default: generic]")
    ] = None,
) -> None:
    """Write the winners as a C++ header, keeping the entries of other architectures and types.

    \b
    Example:
      hotshape kernel export output -o include/tuned
    """
    from hotshape.commands.kernel_export import export_kernels
    from hotshape.report.terminal import warn
    from hotshape.support.text import plain

    for path in export_kernels(inputs, output, format=format, existing=existing, gpu=gpu, warn=warn):
        print(plain(str(path)))


def register(app: Typer) -> None:
    app.command()(export)
