"""CUB's primitives at 128 MiB: the speed-up over the shipped policy, and the share of the memory's bandwidth.

    python -m benchmarks.primitives [ALGORITHM...] [--budget 90s] [--out DIR] [--no-check]

It needs an NVIDIA GPU and nvcc. The budget is for tuning all the algorithms named, and a second run with the
same --out resumes. Then a separate program includes the exported header and times it against CUB's public
call on fresh data, which takes some 20 s more. The bandwidth counts the least traffic that the job needs.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from hotshape import Case, export_kernels, tune_kernels
from hotshape.backends.cuda.device.driver import Driver
from hotshape.backends.source.definition import NO_VALUE
from hotshape.backends.source.measuring.libraries import find_compiler
from hotshape.backends.source.tuners import find_tuners, load
from hotshape.records.result import TaskResult
from hotshape.records.settings import parse_duration

# The cases, and how often each byte crosses the bus at least. The order numbers them for the check.
ALGORITHMS = {
    "device_merge": ("key_type=(int8_t|short|int|int64_t) value_type=(empty_type|int) ", 2),
    "device_reduce": ("key_type=(int8_t|short|int|double) ", 1),
    "device_scan": ("key_type=(int8_t|short|int|double) ", 2),
    "device_radix_sort": ("key_type=(int|int64_t) value_type=(empty_type|int) ", 2),
}
MERGE_TARGET = 1.08
CHECK = Path(__file__).with_name("primitives_check.cu")


def build_check(name: str, case: Case, header: Path, arch: str, folder: Path) -> list[Path]:
    """The command that runs it."""
    folder.mkdir()
    program, keys, values = (folder / part for part in ("check", "keys.bin", "values.bin"))
    macros = {
        "ALGORITHM": list(ALGORITHMS).index(name),
        "HEADER": f'"{header.absolute()}"',
        "ARCH": arch,
        "KEY": case.types["key_type"],
        "VALUE": case.types.get("value_type", NO_VALUE),
    }
    flags = [
        "-O3",
        "-std=c++17",
        f"-arch={arch}",
        *(f"-DCHECK_{macro}={value}" for macro, value in macros.items()),
    ]
    with subprocess.Popen([*find_compiler("nvcc"), *flags, CHECK, "-o", program]) as compiler:
        arguments = load(find_tuners([])[name])[0].arguments(case, np.random.default_rng(1))
        next(iter(arguments.values())).tofile(keys)
        arguments.get("values", np.empty(0)).tofile(values)
    if compiler.returncode:
        raise SystemExit(f"The check of {name} {case.label} does not compile.")
    return [program, keys, values]


def checked_speedups(rows: list[tuple[str, TaskResult]], out: Path, arch: str) -> list[float]:
    export_kernels(out, out / "include", warn=print)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(16) as pool:

        def build(name: str, row: TaskResult) -> list[Path] | None:
            case = Case(types=row.problem["types"], sizes=row.problem["sizes"])
            header = out / "include" / f"{name}.hpp"
            return build_check(name, case, header, arch, Path(scratch, row.key)) if header.exists() else None

        commands = list(pool.map(build, *zip(*rows, strict=True)))
        outputs = [subprocess.check_output(command) if command else "nan nan" for command in commands]
    return [float(shipped) / float(tuned) for shipped, tuned in (output.split() for output in outputs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", help=", ".join(ALGORITHMS))
    parser.add_argument("--budget", type=parse_duration, default="10m")
    parser.add_argument("--cases", help="a regular expression, in place of the usual type combinations")
    parser.add_argument("--out", type=Path, default=Path("output"))
    parser.add_argument("--no-check", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.algorithms) - set(ALGORITHMS):
        parser.error(f"there is no algorithm {unknown.pop()}")

    names, rows, arch = options.algorithms or list(ALGORITHMS), [], ""
    for name in names:
        (run,) = tune_kernels(
            output_dir=options.out,
            algo_regex=f"^{name}$",
            case_regex=options.cases or ALGORITHMS[name][0],
            budget=options.budget / len(names),
            progress=True,
        )
        if not run.result or not run.result.devices:
            raise SystemExit(f"{name}: {run.error or 'no device was ready in time'}")
        rows += [(name, problem) for problem in run.result.problems]
        arch = str(run.result.devices[0].details["arch"])
        for problem in run.result.problems:  # at once, in case the check is cut short
            params = problem.winner.params if problem.winner else problem.reason or ""
            print(problem.label, problem.status, f"{problem.speedup or 1:.3f}", params, flush=True)

    gpu = Driver().gpus()[0]
    bus_bytes_per_us = 2 * gpu.memory_clock_khz * gpu.memory_bus_bits / 8e3
    checked = [np.nan] * len(rows) if options.no_check else checked_speedups(rows, options.out, arch)
    print(f"\n{gpu.name}, {bus_bytes_per_us / 1e6:.2f} TB/s")
    print(f"{'':36} trials  shipped µs  tuned µs  speed-up  by header  of bandwidth")
    for (name, row), by_header in zip(rows, checked, strict=True):
        tuned_us = row.tuned_us or row.default_us or np.nan
        share = ALGORITHMS[name][1] * row.problem["sizes"]["bytes"] / tuned_us / bus_bytes_per_us
        print(
            f"{row.label.rpartition(' ')[0]:36} {row.trials:6} {row.default_us or np.nan:11.1f} "
            f"{tuned_us:9.1f} {row.speedup or 1:9.3f} {by_header:10.3f} {share:13.0%}"
        )
    for name in names:
        ours = [(row.speedup or 1, c) for (each, row), c in zip(rows, checked, strict=True) if each == name]
        tuned, by_header = (np.exp(np.log(column).mean()) for column in zip(*ours, strict=True))
        target = f" (target {MERGE_TARGET}, and none slower)" if name == "device_merge" else ""
        least = min(c for _, c in ours)
        print(f"{name}: geometric mean {tuned:.3f}; by header {by_header:.3f}, least {least:.3f}{target}")


if __name__ == "__main__":
    main()
