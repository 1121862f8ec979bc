"""Kernel Tuner 1.5 and Optuna on a recorded space. Neither is a dependency: install them to compare."""

import copy
import random
import warnings
from types import SimpleNamespace

import numpy as np

from hotshape.backends.replay.recording import Recording
from hotshape.records.space import Config

_PROPOSALS = 3  # for each evaluation, after which Optuna counts as stuck on repeats


class KernelTuner:
    """Its own search space, simulation runner and default options. The space is built once."""

    def __init__(self, recording: Recording) -> None:
        from constraint import FunctionConstraint
        from kernel_tuner.searchspace import Searchspace

        self._names, allowed = recording.names, frozenset(recording.entries)
        self._params = {parameter.name: list(parameter.values) for parameter in recording.space().parameters}
        self._cache = {}
        for config, entry in recording.entries.items():
            result = {"time": entry.us / 1e3} if entry.us else {"__error__": "RuntimeFailedConfig"}
            self._cache[",".join(map(str, config))] = dict(zip(self._names, config, strict=True)) | result
        recorded = FunctionConstraint(lambda *config: config in allowed)
        self._space = Searchspace(self._params, [recorded], 2**30)

    def tried(self, strategy: str, seed: int, evaluations: int) -> list[Config]:
        from kernel_tuner.interface import Options, strategy_map
        from kernel_tuner.runners.simulation import SimulationRunner
        from kernel_tuner.util import TuningBudget

        # Neighbour caches that were filled by an earlier run would change this one.
        space = copy.copy(self._space)
        vars(space).update({k: copy.deepcopy(v) for k, v in vars(space).items() if "neighbor" in k})
        options = Options(
            tune_params=self._params,
            restrictions=space._modified_restrictions,
            strategy_options=Options(max_fevals=evaluations),
            max_fevals=evaluations,
            budget=TuningBudget(None, evaluations),
            cache=self._cache,
            objective=["time"],
            objective_higher_is_better=[False],
            metrics=None,
            verbose=False,
        )
        runner = SimulationRunner(
            None, SimpleNamespace(kernel_name="k"), SimpleNamespace(quiet=True), 1, None
        )
        random.seed(seed)
        np.random.seed(seed)
        with warnings.catch_warnings(action="ignore"):
            results = strategy_map[strategy].tune(space, runner, options)
        visited = (r for r in results if ",".join(str(r[n]) for n in self._names) in self._cache)
        return list(dict.fromkeys(tuple(result[name] for name in self._names) for result in visited))


def optuna_tried(recording: Recording, seed: int, evaluations: int) -> list[Config]:
    """The default sampler, with an integer for each parameter. Repeats and forbidden points are free."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    parameters, tried = recording.space().parameters, {}
    for _ in range(_PROPOSALS * evaluations):
        trial = study.ask()
        config = tuple(p.values[trial.suggest_int(p.name, 0, len(p.values) - 1)] for p in parameters)
        if entry := recording.entries.get(config):
            tried[config] = None
        study.tell(trial, entry.us if entry and entry.us else float("inf"))
        if len(tried) == evaluations:
            break
    return list(tried)
