"""One captured launch, replayed on its snapshots."""

import json
import os
import sys
from collections.abc import Collection
from typing import Any

import triton

from hotshape.backends.triton.measuring.bench import Timed, TritonBench, TritonResources
from hotshape.backends.triton.measuring.compiling import KernelCall, reuse_binaries_in
from hotshape.backends.triton.measuring.importing import imported
from hotshape.backends.triton.measuring.launch_space import CONFIG, LaunchSpace
from hotshape.backends.triton.measuring.replay import BESIDE, ReplayedSnapshot
from hotshape.backends.triton.piece.comparing import Expectation
from hotshape.backends.triton.piece.launches import Launchable, changed_config, is_descriptor
from hotshape.backends.triton.snapshot_folders import snapshots_of
from hotshape.records.space import DEFAULT, Candidate, Space
from hotshape.records.subject import TritonLaunch
from hotshape.records.trial import CandidateError, Outcome, Verification

_VARIED = -1  # in place of a snapshot's number: the last one with other values
_REPEATS = 4  # since a race between threads does not show every time
_NO_SNAPSHOT = "its snapshots are not on this machine; capture the program again, or use --keep-snapshots"


class LaunchBench(TritonBench):
    def __init__(
        self, resources: TritonResources, key: str, launch: TritonLaunch, free: Collection[str]
    ) -> None:
        super().__init__(resources, key)
        self._paths = snapshots_of(launch)
        if not self._paths:
            raise _unsupported(launch.left_alone or _NO_SNAPSHOT)
        if launch.triton != triton.__version__:
            raise _unsupported(f"it ran on Triton {launch.triton}, and this is {triton.__version__}")
        self._last = len(self._paths) - 1
        index = json.loads(self._paths[-1].read_bytes())
        self._launchable = launchable = _launchable(index, launch)
        self._chosen: dict[str, str] = index["chosen"]
        self._grid_reads: list[str] = index["grids"]["names"]
        self._grids = {tuple(values): tuple(grid) for values, grid in index["grids"]["table"]}
        with self.refusals():
            (call,) = self.calls(DEFAULT)
        prefix = f"{launch.kernel}."
        ours = [each.removeprefix(prefix) for each in free if each.startswith(prefix)]
        named = launchable.named(call.args, call.kwargs)
        self._space = LaunchSpace(
            launchable, named, self._chosen, index["configs"], self._grid_reads, resources.machine, ours
        )
        self.description = " ".join(str(v) if n == CONFIG else f"{n}={v}" for n, v in self._space.own.items())

    def space(self) -> tuple[Space, list[dict[str, Any]]]:
        registers = 0
        if self.resources.machine.compiles:
            self.build(DEFAULT)
            registers = self.calls(DEFAULT)[0].run(warmup=True).n_regs
        return self._space.space(registers), self._space.single_changes(registers)

    def calls(self, candidate: Candidate) -> list[KernelCall]:
        return [self._call(candidate, self._replay(self._last))[0]]

    def timed(self, candidate: Candidate) -> Timed:
        replay = self._replay(self._last)
        expectation, (call, prepare) = self._expectation(replay), self._call(candidate, replay)
        # At the power limit the copies are timed too, so what the kernel never reads is left as it is.
        in_place = replay.read_among(expectation.written)

        def reset() -> None:
            expectation.restore(in_place)
            prepare()

        return Timed([call], sum(len(replay.regions[at].content) for at in expectation.written), reset)

    def check(self, candidate: Candidate, thorough: bool) -> Verification:
        worst = 0.0
        for number in [_VARIED, *(range(len(self._paths)) if thorough else ())]:
            replay = self._replay(number)
            expectation, (call, prepare) = self._expectation(replay), self._call(candidate, replay)
            if number == _VARIED and not expectation.written:
                raise _unsupported("it changed none of its arguments, so nothing can be compared")
            self.load([call])
            for _ in range(_REPEATS if thorough and self.resources.machine.compiles else 1):
                expectation.restore()
                prepare()
                call.run()
                error, name = expectation.error()
                if error > 1:
                    expectation.restore()
                    where = "with other values" if number == _VARIED else f"on snapshot {number + 1}"
                    return Verification(False, reason=f"{where}, {name} differs from the original's")
                worst = max(worst, error)
        return Verification(True, worst)

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        config, changes = self._parts(candidate)
        return {
            "config": config,
            "changes": changes,
            "grid": list(self.calls(candidate)[0].grid),
            "own_grid": list(self.calls(DEFAULT)[0].grid),
            "device": self.resources.machine.model,
        }

    def _parts(self, candidate: Candidate) -> tuple[dict[str, str], dict[str, Any]]:
        """The author's config, if there is one, and what is changed beyond it."""
        changes: dict[str, Any] = candidate.values
        config = self._chosen
        if CONFIG in changes and not (config := self._space.configs.get(changes.pop(CONFIG), {})):
            raise _unsupported("the author's autotuner no longer has that config")
        return config, changes | ({"maxnreg": None} if changes.get("maxnreg") == 0 else {})

    def _call(self, candidate: Candidate, replay: ReplayedSnapshot) -> tuple[KernelCall, Any]:
        """With what has to run before it each time."""
        launchable, (chosen, changes) = self._launchable, self._parts(candidate)
        pre_hook = None
        if launchable.tuner:
            if not (authors := launchable.config(chosen)):
                raise _unsupported("its autotuner has other configs here than in the program")
            changes, pre_hook = changed_config(authors, changes).all_kwargs(), authors.pre_hook
        args, kwargs = launchable.changed(*replay.arguments(), changes)
        named = launchable.named(args, kwargs)
        if not (grid := self._grids.get(tuple(str(named[name]) for name in self._grid_reads))):
            raise _unsupported("the program's grid is not known for these values")

        def prepare() -> None:
            if pre_hook:
                pre_hook(named)

        if any(map(is_descriptor, named.values())):
            prepare()  # it may size their blocks, which are part of what is compiled
        return KernelCall(launchable.kernel, args, kwargs, grid), prepare

    def _replay(self, number: int) -> ReplayedSnapshot:
        def load() -> ReplayedSnapshot:
            device, last = self.resources.machine.torch_device, None
            if number == _VARIED:
                last = self._replay(self._last)
            try:
                replay = ReplayedSnapshot(self._paths[number], self._launchable, device, last)
            except OSError as error:
                raise _unsupported(f"its snapshot cannot be read ({error.strerror})") from error
            if number == _VARIED:
                replay.vary()
            return replay

        return self.resources.data.get((self.key, number), load)

    def _expectation(self, replay: ReplayedSnapshot) -> Expectation:
        if not replay.expectation:
            call, prepare = self._call(DEFAULT, replay)
            self.load([call])
            replay.expectation = Expectation(
                replay.regions, lambda: (prepare(), call.run()), runs=3, exact=self.resources.same_bits
            )
        if unsteady := replay.expectation.unsteady:
            raise _unsupported(f"its own {unsteady} differs too much from run to run to check a candidate")
        if any(replay.regions[at].name.startswith(BESIDE) for at in replay.expectation.written):
            raise _unsupported("it writes outside its arguments")
        return replay.expectation


def _launchable(index: dict[str, Any], launch: TritonLaunch) -> Launchable:
    sys.path[:0] = [entry for entry in index["path"] if entry not in sys.path]
    os.environ.update({name: value for name, value in index["variables"].items() if value is not None})
    reuse_binaries_in(index["cache"])
    try:
        launchable = Launchable(imported(index["place"]))
    except (Exception, SystemExit) as error:
        # Its text could hold the program's data or paths. The name of what is missing does not.
        cause = f"{type(error).__name__} {getattr(error, 'name', None) or ''}".strip()
        raise _unsupported(f"{launch.module} cannot be imported again ({cause})") from error
    if launchable.source.digest != launch.source:
        raise _unsupported("its source, or a global that it reads, is not as it was in the program")
    return launchable


def _unsupported(reason: str) -> CandidateError:
    return CandidateError(Outcome.UNSUPPORTED, reason)
