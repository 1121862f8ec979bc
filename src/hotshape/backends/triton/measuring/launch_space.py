"""What may be changed about a captured launch."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from hotshape.backends.triton.measuring.analysis import decides_on_data, has_loop, loop_steps, tile_sizes
from hotshape.backends.triton.measuring.machines import TritonMachine
from hotshape.backends.triton.measuring.replay import may_be_indices
from hotshape.backends.triton.piece.launches import Launchable, is_descriptor, tensors_in
from hotshape.backends.triton.piece.snapshots import values_near
from hotshape.records.space import Parameter, Space, Value

CONFIG = "config"  # the parameter that picks one of the author's own configs
_LEAST_TILE = 16  # that `tl.dot` takes
_REGISTERS = 2**16  # of a multiprocessor
_MOST_DEMAND = 400  # registers that a thread may want, of which it gets 255 at most
_MOST_GROWTH = 8  # of a thread's share of the tiles; beyond it a build takes minutes, and spills


class LaunchSpace:
    """`named` has the launch's arguments, and `configs` what the author's autotuner would have tried."""

    def __init__(
        self,
        launchable: Launchable,
        named: dict[str, Any],
        chosen: dict[str, str],
        configs: Sequence[dict[str, str]],
        grid_reads: Collection[str],
        machine: TritonMachine,
        free: Collection[str],
    ) -> None:
        self.own: dict[str, Value] = {}  # the program's value for each parameter
        self._values: dict[str, Sequence[Value]] = {}
        self.configs: dict[str, dict[str, str]] = {}  # by their values of CONFIG
        self._threads = machine.warp_threads
        self._warps: int = named.get("num_warps") or machine.options.get("num_warps", (1,))[0]
        # A value that an author has left out may be wrong, so the configs are not mixed with each other.
        varied = [name for name in chosen if any(each.get(name) != chosen[name] for each in configs)]
        if tied := [name for name in varied if name == "num_warps" or name not in machine.options]:
            labels = [" ".join(f"{name}={each.get(name)}" for name in tied) for each in (*configs, chosen)]
            self.configs = dict(zip(labels, (*configs, chosen), strict=True))
            self._add(CONFIG, labels[-1], list(self.configs))
        for name, values in machine.options.items():
            own = named.get(name) or values[0]
            if name == "num_warps":
                values = tuple(each for each in values if own / 4 <= each <= 4 * own)
            if name not in tied and (name != "num_stages" or has_loop(launchable.source)):
                self._add(name, own, sorted({own, *values}))
        self._tiles = [] if launchable.tuner else _shown_free(launchable, named, grid_reads)
        sizes = [value for name, value in named.items() if type(value) is int and name not in self._tiles]
        sizes += [size for value in named.values() for tensor in tensors_in(value) for size in tensor.shape]
        for name in self._tiles:
            # The host may have dropped a mask, or laid out scales, because this tile divides a size.
            common = math.gcd(*(size for size in sizes if size % named[name] == 0))
            near = (each for each in values_near(named[name]) if each >= min(named[name], _LEAST_TILE))
            self._add(name, named[name], [each for each in near if common % each == 0])
        for name in free:
            if name in launchable.constants and type(named.get(name)) is int and named[name] > 0:
                self._add(name, named[name], values_near(named[name]))

    def _add(self, name: str, own: Value, values: Sequence[Value]) -> None:
        if len(values) > 1:
            self.own[name], self._values[name] = own, values

    def space(self, registers: int) -> Space:
        """A thread of the program's own launch has so many `registers`. With far fewer it would spill."""
        restrictions, warps = [], "num_warps" if "num_warps" in self.own else "1"
        if "maxnreg" in self.own:
            restrictions.append(f"{warps} * {self._threads} * maxnreg <= {_REGISTERS}")
            restrictions.append(f"maxnreg == 0 or maxnreg >= {registers / 4}")
        if tiles := [name for name in self._tiles if name in self.own]:
            own = math.prod(int(self.own[name]) for name in tiles) / int(self.own.get(warps, 1))
            restrictions.append(f"{' * '.join(tiles)} / {warps} <= {_MOST_GROWTH * own}")
        elif "num_warps" in self.own:
            restrictions.append(f"num_warps >= {self._fewest_warps(registers)}")
        parameters = tuple(Parameter(name, tuple(values)) for name, values in self._values.items())
        return Space(parameters, tuple(restrictions), compiled=tuple(self._values))

    def single_changes(self, registers: int) -> list[dict[str, Value]]:
        """The program's own values with one of them changed by a step or two, the smallest changes first."""
        changes: list[tuple[int, dict[str, Value]]] = []
        if "maxnreg" in self.own:  # which authors seldom set, so it wins most often
            limits = self._useful_limits(registers)
            changes += [(steps, {"maxnreg": each}) for steps, each in enumerate(limits, 1)]
        for name, values in self._values.items():
            if name not in ("maxnreg", CONFIG):
                own, least = values.index(self.own[name]), 0.0
                if name == "num_warps":
                    least = self._fewest_warps(registers)
                others = ((at, each) for at, each in enumerate(values) if at != own and int(each) >= least)
                changes += [(abs(at - own), {name: each}) for at, each in others]
        changes.sort(key=lambda change: change[0])
        return [self.own | change for steps, change in changes if steps <= 2]

    def _fewest_warps(self, registers: int) -> float:
        """With fewer, each thread's share of the same tiles spills, and the build holds a core for long."""
        return self._warps * min(1.0, registers / _MOST_DEMAND)

    def _useful_limits(self, registers: int) -> list[int]:
        """The values of `maxnreg` with which more programs fit on a multiprocessor, the mildest first."""
        per_thread = _REGISTERS // (self._warps * self._threads)
        limits, programs = [], per_thread // max(registers, 1)
        for limit in sorted(map(int, self._values["maxnreg"]), reverse=True):
            if 0 < registers <= 2 * limit and per_thread // limit > programs:
                limits.append(limit)
                programs = per_thread // limit
        return limits


def _shown_free(launchable: Launchable, named: dict[str, Any], grid_reads: Collection[str]) -> list[str]:
    """Tile sizes that the grid or a loop follows, in a kernel with no indices and no decisions on data.

    Such a kernel touches the same addresses whenever its sizes are the same, so checking it is a proof.
    Indices, by contrast, may have been laid out for this very tile, as the routing of experts is.
    """
    if any(may_be_indices(tensor.dtype) for value in named.values() for tensor in tensors_in(value)):
        return []
    if any(map(is_descriptor, named.values())):  # whose blocks the host has sized
        return []
    if decides_on_data(launchable.source):
        return []
    followed = tile_sizes(launchable.source) & (loop_steps(launchable.source) | set(grid_reads))
    return [name for name in launchable.constants if name in followed and type(named.get(name)) is int]
