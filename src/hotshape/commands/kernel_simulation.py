"""--simulation-mode: a strategy on the cache files of an earlier run, with no device."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hotshape.backends.replay.recording import read_recording
from hotshape.backends.replay.runs import play
from hotshape.backends.source.definition import Case, Kernel
from hotshape.backends.source.outputs.cache_files import CacheEntry, file_name, rocprim_fields, write_t4
from hotshape.engine.search.strategy import DEFAULT_STRATEGY, make_strategy
from hotshape.errors import InputError
from hotshape.records.settings import Settings
from hotshape.support.folders import make_folder


def kernel_for(kernels: Sequence[Kernel], arch: str) -> Kernel:
    return next((k for k in kernels if (k.language == "hipcc") == arch.startswith("gfx")), kernels[0])


def simulate(
    name: str, kernel: Kernel, cases: Sequence[Case], arch: str, folder: Path, settings: Settings
) -> Iterator[str]:
    """A line for each case that has a recording, which is the space searched. Raises InputError."""
    paths = [folder / file_name(name, arch, case, kernel.cases) for case in cases]
    if not any(path.exists() for path in paths):
        raise InputError(f"There is no {paths[0]} to replay; record it first, with --strategy brute_force.")
    strategy = settings.strategy or DEFAULT_STRATEGY
    out = folder / "simulated_output" / f"{strategy}_fevals{settings.max_trials or 'all'}"
    make_folder(out)
    for case, path in zip(cases, paths, strict=True):
        if not path.exists():
            yield f"{path.name}: not recorded"
            continue
        recording = read_recording(path)
        search = make_strategy(strategy, recording.space(), settings.seed)
        run = play(recording, search, settings.seed, settings.max_trials or len(recording.entries))
        rows = [CacheEntry(params, *recording.entries[tuple(params.values())]) for params in run.tried]
        write_t4(out / path.name, rocprim_fields(name, arch, case), rows)
        best = " ".join(f"{parameter}={value}" for parameter, value in (run.best or {}).items())
        yield (
            f"{path.name}: {len(rows)} of {len(recording.entries)} recorded configurations reached "
            f"{run.fraction_of_optimum:.3f} of the optimum, with {best or 'none that ran'}"
        )
