import itertools

from typer import Typer

from hotshape.cli import amd_flags, flags


def devices(
    cublas: flags.Cublas = None, hipblaslt: amd_flags.Hipblaslt = None, as_json: flags.Json = False
) -> None:
    """Show the devices, what is missing, and how to install it.

    \b
    Example:
      hotshape devices
    """
    from hotshape.backends.options import AmdOptions, BackendOptions
    from hotshape.backends.registry import BACKENDS, plugin
    from hotshape.store.result_files import json_text

    options = BackendOptions(
        cublas=str(cublas) if cublas else None,
        amd=AmdOptions(hipblaslt=str(hipblaslt) if hipblaslt else None),
    )
    found = {name: plugin(name).discovery.presence(options) for name in BACKENDS}
    if as_json:
        print(json_text({"schema": 1, "backends": {name: p._asdict() for name, p in found.items()}}), end="")
        return
    for name, presence in found.items():
        print(f"{name}: {'not usable' if presence.missing else 'ready'}")
        for model, alike in itertools.groupby(presence.devices, presence.devices.get):
            first, *others = alike
            span = f"{first} to {others[-1]}" if others else first
            print(f"  {span:<10} {model}")
        for key, value in presence.software.items():
            print(f"  {key:<10} {value}")
        for sentence in presence.missing:
            print(f"  {sentence}")


def register(app: Typer) -> None:
    app.command()(devices)
