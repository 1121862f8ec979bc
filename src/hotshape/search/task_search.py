"""One task's search: the suggestions first, then a strategy for each family."""

import math
from collections import deque
from collections.abc import Iterable

from hotshape.job import Survey
from hotshape.search.strategy import make_strategy
from hotshape.space import Candidate
from hotshape.trial import Trial


class TaskSearch:
    def __init__(self, survey: Survey, strategy: str | None, seed: int) -> None:
        self._families = {family.name: family for family in survey.families}
        self._strategies = {
            name: make_strategy(strategy, f.space, seed) for name, f in self._families.items()
        }
        self._open = set(self._families)
        self._asked = dict.fromkeys(self._families, 0)
        self._best = dict.fromkeys(self._families, math.inf)
        self._waiting = deque(survey.suggestions)
        self._seen: set[Candidate] = set()

    def ask(self, count: int) -> list[Candidate]:
        """New candidates; none only if nothing is left to try."""
        chosen: list[Candidate] = []
        while len(chosen) < count and (self._waiting or self._open):
            if not self._waiting:
                self._propose(count - len(chosen))
            elif (candidate := self._waiting.popleft()) not in self._seen:
                self._seen.add(candidate)
                chosen.append(candidate)
        return chosen

    def tell(self, trial: Trial) -> None:
        self._seen.add(trial.candidate)
        family = self._families.get(trial.candidate.family)
        if family and (config := family.config(trial.candidate)) is not None:
            self._strategies[family.name].tell(config, trial.relative_time, trial.cost_s)
            self._best[family.name] = min(self._best[family.name], trial.relative_time or math.inf)

    def give_back(self, candidates: Iterable[Candidate]) -> None:
        """Candidates that were asked for but never tried go first next time."""
        for candidate in reversed(list(candidates)):
            self._seen.discard(candidate)
            self._waiting.appendleft(candidate)

    def _propose(self, count: int) -> None:
        # A family's turn comes less often the further its best lies behind.
        name = min(sorted(self._open), key=lambda name: self._asked[name] * min(self._best[name], 2.0) ** 8)
        configs = self._strategies[name].ask(count)
        if not configs:
            self._open.remove(name)
        self._asked[name] += len(configs)
        self._waiting.extend(self._families[name].candidate(config) for config in configs)
