"""Wrap Triton's launchers, since none of its own hooks can replace a constant or a grid."""

from __future__ import annotations

import functools
import importlib
import operator
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from .comparing import unobserved
from .launches import Launchable, LeftAlone, config_text, launch_id, quick_key, value_text
from .places import place_of
from .serving import ServedWinner, asks_for_invariance
from .snapshots import Snapshots
from .sources import layers_of

_VERSIONS = r"3\.[4-9]\."
_MOST_LAUNCHES = 256  # distinct ones of a kernel that get a counter each
_MOST_KEYS = 4096
_SNAPSHOTS = 2  # of each launch
_ADDRESSES = range(2**44, 2**48)
_SPARED = "its autotuner took the capture's choice, untimed"
_POINTER_CAST = re.compile(r"\b(pointer_type|pi32_t|int_to_ptr)\b")


class _Route:
    """What becomes of the launches that share a quick key."""

    def __init__(self, counter: Any, name: str = "", winner: ServedWinner | None = None) -> None:
        self.counter, self.name, self.winner = counter, name, winner
        self.snapshots, self.noted = 0, False
        self.awaits_tuner = False  # which has not yet seen a launch that the winner takes


class _Site:
    """One kernel in one process."""

    def __init__(self, hook: Any, target: Any, run: Callable[..., Any], patched: bool) -> None:
        self._hook, self._run, self._patched = hook, run, patched
        self.launchable = launchable = Launchable(target)
        self.tensor = sys.modules["torch"].Tensor
        self.routes: dict[Any, _Route] = {}
        self._counters: dict[str, Any] = {}
        kernel = (hook.winners or {}).get(launchable.name, {})
        found = kernel.get(f"{launchable.source.digest} {hook.module.__version__}", {})
        if kernel and not found:
            hook.warn(
                f"{launchable.name} was tuned with other source or another Triton, so it runs as before."
            )
        autotuned = launchable.tuner is not None
        self.plans = [plan for plan in found.get("plans", ()) if plan["autotuned"] == autotuned]
        self.choices = found.get("choices", {})
        # Most launches without a winner differ in an integer, which is quicker to see than a shape.
        common = (name for name in launchable.names if all(name in plan["sizes"] for plan in self.plans))
        sizes = [name for name in common if name not in launchable.constants]
        places = [launchable.names.index(name) for name in sizes]
        filters = self.plans and sizes and not hook.recording
        self.last_size = places[-1] if filters else sys.maxsize
        # The first size is taken twice, since `itemgetter` gives no tuple for a single one.
        self.sizes_of = operator.itemgetter(*places, places[0]) if filters else None
        self.tuned_sizes = {tuple(plan["sizes"][name] for name in sizes + sizes[:1]) for plan in self.plans}
        self.other_sizes = hook.passed_on(f"{launchable.name}: it has no winner at these sizes")

    def new_route(self, key: Any, args: Any, kwargs: dict[str, Any], grid: Any) -> _Route:
        if len(self.routes) >= _MOST_KEYS:  # as when a seed or a length changes with every launch
            self.routes = {key: route for key, route in self.routes.items() if route.winner}
        try:
            self.routes[key] = self._route(args, kwargs, grid)
        except LeftAlone as reason:
            self.routes[key] = _Route(self._hook.passed_on(f"{self.launchable.name}: {reason}"))
        return self.routes[key]

    def _route(self, args: Any, kwargs: dict[str, Any], grid: Any) -> _Route:
        launchable = self.launchable
        call = launchable.describe(args, kwargs, grid)
        name = launch_id(call)
        plan = next((plan for plan in self.plans if plan["id"] == name), None)
        if not plan:
            self._check_replayable(launchable.named(args, kwargs))
        if name not in self._counters:
            if not plan and len(self._counters) >= _MOST_LAUNCHES:
                raise LeftAlone(f"it has over {_MOST_LAUNCHES} distinct launches")
            self._counters[name] = self._hook.counter(call)
        winner = ServedWinner(self._hook, launchable, plan, self._run, self._patched) if plan else None
        route = _Route(self._counters[name], name, winner)
        route.awaits_tuner = bool(launchable.tuner and len(launchable.tuner.configs) > 1)
        return route

    def _check_replayable(self, named: dict[str, Any]) -> None:
        launchable = self.launchable
        if not self._counters:
            if _POINTER_CAST.search(launchable.source.text):
                raise LeftAlone("it follows pointers inside its arguments")
            if type(launchable.kernel).__name__ not in ("JITFunction", "InterpretedFunction"):
                raise LeftAlone(f"it is a {type(launchable.kernel).__name__}")
            if any(type(each).__name__ != "Heuristics" for each in launchable.between):
                raise LeftAlone("an unknown decorator stands under its autotuner")
            place_of(launchable.target)
        if any(type(value) is int and value in _ADDRESSES for value in named.values()):
            raise LeftAlone("an integer argument looks like an address")


class _ThreadState(threading.local):
    inner: Callable[..., Any] | None = None  # makes the launches beneath an autotuner
    pinned: Any = None  # the config that an autotuner is about to take without timing it


class Interceptor:
    def __init__(self, hook: Any) -> None:
        self._hook, self._state = hook, _ThreadState()
        self._sites: dict[int, _Site | None] = {}
        self._targets: list[Any] = []  # kept alive, so that no other object gets one of their ids
        self._runs: dict[type, Callable[..., Any]] = {}
        self._wrappers: list[Callable[..., Any]] = []  # that have taken their places
        self._snapshots = Snapshots(**hook.settings) if hook.settings else None

    def install(self) -> None:
        triton = self._hook.module
        if not re.match(_VERSIONS, triton.__version__):
            self._hook.warn(f"Triton {triton.__version__} is not among 3.4 to 3.9, so it runs as it is.")
            return
        kernels = [triton.runtime.JITFunction]
        if os.environ.get("TRITON_INTERPRET") == "1":
            kernels.append(importlib.import_module("triton.runtime.interpreter").InterpretedFunction)
        for kind in kernels:
            if "run" in vars(kind):  # not so in the interpreter of 3.4
                self._runs[kind] = kind.run
                kind.run = self._kernel_run(kind.run)
                self._wrappers.append(kind.run)
        tuner = triton.runtime.Autotuner
        tuner.run = self._tuner_run(tuner.run)
        tuner.prune_configs = self._pruning(tuner.prune_configs)
        tuner._bench = self._timing(tuner._bench)
        self._hook.hide_from_dynamo(triton.runtime.JITFunction.run, tuner.run, tuner.prune_configs)

    def _kernel_run(self, original: Callable[..., Any]) -> Callable[..., Any]:
        state, recording, names = self._state, self._hook.recording, self._hook.winners or ()

        @functools.wraps(original)
        def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not (recording or kernel.__name__ in names):
                return original(kernel, *args, **kwargs)
            if state.inner:
                return state.inner(original, kernel, *args, **kwargs)
            return self._launch(original, kernel, args, kwargs)

        return run

    def _tuner_run(self, original: Callable[..., Any]) -> Callable[..., Any]:
        recording, names = self._hook.recording, self._hook.winners or ()

        @functools.wraps(original)
        def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if recording or tuner.base_fn.__name__ in names:
                return self._launch(original, tuner, args, kwargs)
            return original(tuner, *args, **kwargs)

        return run

    def _site(self, target: Any) -> _Site | None:
        if id(target) not in self._sites and "torch" in sys.modules:
            self._targets.append(target)
            try:
                kernel = layers_of(target)[-1]
                run = next(run for kind, run in self._runs.items() if isinstance(kernel, kind))
                # The program's own patch of the launcher lies outside ours, but beneath an autotuner.
                patched = target is not kernel and getattr(kernel.run, "__func__", None) not in self._wrappers
                run = self._through_patch if patched else run
                self._sites[id(target)] = _Site(self._hook, target, run, patched)
            except Exception as error:  # its source is gone, or it is none of Triton's own kinds
                self._give_up(target, error)
                self._sites[id(target)] = None
        return self._sites.get(id(target))

    def _through_patch(self, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._state.inner = self._state.inner, _plainly
        try:
            return kernel.run(*args, **kwargs)
        finally:
            self._state.inner = outer

    def _launch(self, original: Callable[..., Any], target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        site = self._sites.get(id(target)) or self._site(target)
        if not site or not (site.plans or self._hook.recording) or kwargs.get("warmup", True):
            return original(target, *args, **kwargs)
        try:
            # Binding is skipped where all the sizes to look at were passed by position.
            bound = None if len(args) > site.last_size else site.launchable.bind(*args, **kwargs)
            if site.sizes_of and site.sizes_of(bound[0] if bound else args) not in site.tuned_sizes:
                site.other_sizes.run("miss", _nothing)  # only counted, which spares passing the arguments on
                route = None
            else:
                values, variables, constants, options = bound or site.launchable.bind(*args, **kwargs)
                grid = options.pop("grid")
                fixed = None if callable(grid) else tuple(grid)
                key = quick_key(variables, site.tensor, []), constants, fixed, *options.items()
                route = site.routes.get(key) or site.new_route(key, args, _own(kwargs), grid)
        except Exception as error:  # Triton will say what is wrong with the arguments, if anything is
            self._give_up(target, error)
            route = None
        if not route:
            return original(target, *args, **kwargs)
        del kwargs["grid"], kwargs["warmup"]
        outcome = "miss"
        if route.winner:
            if route.awaits_tuner:
                # The autotuner does all but the launch, since the program may rely on its cache or its reset.
                self._beneath(_nothing, original, target, args, kwargs, grid)
                route.awaits_tuner = False
            own: Any = None
            if self._hook.checks:
                own = functools.partial(self._beneath, _plainly, original, target, args, kwargs, grid)
            outcome, binary = route.winner.serve(route.counter, values, args, kwargs, grid, own)
            if not outcome:
                return binary
        if not self._hook.recording:
            return route.counter.run(outcome, original, target, *args, grid=grid, warmup=False, **kwargs)

        def counted(run: Callable[..., Any], /, *final_args: Any, **final_kwargs: Any) -> Any:
            if self._snapshots and route.name and route.snapshots < _SNAPSHOTS:
                self._snapshot(self._snapshots, site.launchable, route, args, kwargs, grid)
            return route.counter.run(outcome, run, *final_args, **final_kwargs)

        if site.launchable.tuner:  # only the launch that follows its trials counts
            return self._beneath(counted, original, target, args, kwargs, grid)
        return counted(original, target, *args, grid=grid, warmup=False, **kwargs)

    def _give_up(self, target: Any, error: Exception) -> None:
        """The error's text could hold the program's data, so it goes only to the terminal."""
        name = getattr(getattr(target, "base_fn", target), "__name__", "A kernel")
        self._hook.warn(f"{name} is left alone, since its launch is not understood ({error!r:.200}).")

    def _beneath(
        self, inner: Any, original: Any, target: Any, args: Any, kwargs: dict[str, Any], grid: Any
    ) -> Any:
        """Run the target as the program would, but have `inner` make the launch of its kernel."""

        def once(*final_args: Any, **final_kwargs: Any) -> Any:
            mine = final_args[1] is layers_of(target)[-1]  # a config's hook may launch another kernel
            return (inner if mine else _plainly)(*final_args, **final_kwargs)

        outer, self._state.inner = self._state.inner, once
        try:
            return original(target, *args, grid=grid, warmup=False, **kwargs)
        finally:
            self._state.inner = outer

    def _snapshot(
        self, snapshots: Snapshots, launchable: Launchable, route: _Route, args: Any, kwargs: Any, grid: Any
    ) -> None:
        note: dict[str, Any] = {"interpreted": launchable.interpreted}
        try:
            if launchable.tuner:
                note["tuning_key"] = _tuning_key(launchable, args, kwargs)
                note["config"] = config_text(launchable.tuner.best_config)
            if not launchable.is_in_graph():
                with unobserved(), self._hook.aside():
                    snapshots.take(route.name, route.snapshots, launchable, args, kwargs, grid)
                route.snapshots += 1
            elif route.noted:
                return
            else:
                note["left_alone"] = "it ran only while a graph was recorded, where nothing can be copied"
        except LeftAlone as reason:
            note["left_alone"], route.snapshots = str(reason), _SNAPSHOTS
        except Exception as error:
            self._give_up(launchable.target, error)
            note["left_alone"], route.snapshots = f"its snapshot failed ({type(error).__name__})", _SNAPSHOTS
        route.counter.note(note)
        route.noted = True

    def _pruning(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """An autotuner prunes only when it is about to time. It is then left the capture's choice alone."""

        @functools.wraps(original)
        def prune_configs(tuner: Any, kwargs: dict[str, Any]) -> Any:
            configs, self._state.pinned = original(tuner, kwargs), None
            site = self._sites.get(id(tuner))
            if not (site and site.choices) or asks_for_invariance(self._hook):
                return configs
            configs = list(configs)  # an author's function may give an iterator
            chosen = site.choices.get(_tuning_key(site.launchable, (), {**(tuner.nargs or {}), **kwargs}))
            self._state.pinned = chosen and site.launchable.config(chosen, configs)
            if not self._state.pinned or len(configs) == 1:
                return configs
            self._hook.passed_on(f"{site.launchable.name}: {_SPARED}").run("miss", _nothing)
            # Given a single config, Triton 3.8 skips `reset_to_zero` too, on which the program may rely.
            return [self._state.pinned] * 2

        return prune_configs

    def _timing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def bench(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
            if config is self._state.pinned:
                return [0.0, 0.0, 0.0]
            outer, self._state.inner = self._state.inner, _plainly
            try:
                return original(tuner, *args, config=config, **kwargs)
            finally:
                self._state.inner = outer

        return bench


def _own(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}


def _nothing(*args: Any, **kwargs: Any) -> None:
    """In place of a launch."""


def _plainly(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return run(*args, **kwargs)


def _tuning_key(launchable: Launchable, args: Any, kwargs: dict[str, Any]) -> str:
    """What the author's autotuner keeps one choice for, and the device."""
    named = launchable.named(args, kwargs)
    keys = (named[name] for name in launchable.target.keys if name in named)
    sizes = [each for each in keys if not hasattr(each, "data_ptr")]  # a tensor differs with every launch
    dtypes = [named[name].dtype for name in launchable.names if hasattr(named.get(name), "dtype")]
    return " ".join([launchable.device_name(), *map(value_text, sizes), *map(str, dtypes)])
