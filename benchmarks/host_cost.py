"""The host time that the preloaded runtime adds to a call. The plan is the default's own algorithm.

python -m benchmarks.host_cost
"""

import subprocess
import tempfile
from pathlib import Path

from benchmarks import footprint
from hotshape.backends.cuda import runtime
from hotshape.backends.cuda.device import libraries
from hotshape.engine.measure.watch import Watch
from hotshape.records.problem import Problem
from hotshape.records.space import DEFAULT
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from tests.backends.cuda.machines import loaded_driver, open_backend
from tests.backends.cuda.winners import write_winners


def main():
    cublaslt = libraries.find_library("cublasLt", 99)
    backend, problem = open_backend(str(cublaslt)), Problem.of(256, 16, 256, "bf16")
    plan = backend.open(Task.of(Gemm(problem)), Watch(print)).plan(DEFAULT) | {"scratch_bytes": 2**20}
    with tempfile.TemporaryDirectory() as name:
        folder, classic = Path(name), libraries.classic_beside(cublaslt)
        write_winners(folder, backend.device, {problem: plan})
        linking = [classic, cublaslt, loaded_driver(), f"-Wl,-rpath,{classic.parent}"]
        source = Path(__file__).with_suffix(".c")
        subprocess.run(
            ["cc", "-O2", f"-I{runtime.__path__[0]}", source, *linking, "-ldl", "-o", folder / "cost"],
            check=True,
        )
        subprocess.run(
            [*footprint.COMMAND, "run", folder, "--", folder / "cost", classic, "16", "24"], check=True
        )
    print(backend.device.model)


if __name__ == "__main__":
    main()
