"""Tune an application's GPU kernels without changing the application.

The names here are the public interface; the modules behind them are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotshape.backends.cpu.loading import load as load
    from hotshape.backends.options import AmdOptions as AmdOptions
    from hotshape.deploy.capturing import capture as capture
    from hotshape.deploy.running import run as run
    from hotshape.deploy.running import run_environment as run_environment
    from hotshape.errors import HotshapeError as HotshapeError
    from hotshape.kernel_tuning.export import export_kernels as export_kernels
    from hotshape.kernel_tuning.tuning import tune_kernels as tune_kernels
    from hotshape.kernels.definition import Case as Case
    from hotshape.kernels.definition import Kernel as Kernel
    from hotshape.merging import merge as merge
    from hotshape.reporting import write_report as write_report
    from hotshape.result import Result as Result
    from hotshape.tuning import tune as tune
    from hotshape.verifying.run import verify as verify
    from hotshape.workers.cluster_link import Cluster as Cluster
    from hotshape.workload.model import Workload as Workload
    from hotshape.workload.reading import read_workload as read_workload

__version__ = "0.1.0"

# Imported on first use, which keeps `hotshape --help` and each worker's start quick.
_HOMES = {
    "AmdOptions": "backends.options",
    "Case": "kernels.definition",
    "Cluster": "workers.cluster_link",
    "HotshapeError": "errors",
    "Kernel": "kernels.definition",
    "Result": "result",
    "Workload": "workload.model",
    "capture": "deploy.capturing",
    "export_kernels": "kernel_tuning.export",
    "load": "backends.cpu.loading",
    "merge": "merging",
    "read_workload": "workload.reading",
    "run": "deploy.running",
    "run_environment": "deploy.running",
    "tune": "tuning",
    "tune_kernels": "kernel_tuning.tuning",
    "verify": "verifying.run",
    "write_report": "reporting",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    """For completion in a notebook."""
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'hotshape' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hotshape.{_HOMES[name]}"), name)
