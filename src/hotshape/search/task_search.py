"""One task's search: the suggestions first, then others' winners, then a strategy for each family."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

import msgspec

from hotshape.job import Survey
from hotshape.search.strategy import make_strategy
from hotshape.space import Candidate, Family
from hotshape.trial import Trial

_FIRST_BATCH = 8  # of a family whose cost is not known yet
_LAG_POWER = 8  # a family that is 10% behind gets half the time


class _FamilySearch:
    def __init__(self, family: Family, strategy: str | None, seed: int) -> None:
        self.strategy = make_strategy(strategy, family.space, seed)
        # The strategy keeps the listed rows in a far smaller form.
        self.family = Family(family.name, msgspec.structs.replace(family.space, listed=None))
        self.waiting: deque[Candidate] = deque()
        self.is_open = True
        self.asked = 0
        self.told = 0
        self.spent_s = 0.0
        self.best = math.inf

    @property
    def trial_s(self) -> float:
        return (self.spent_s + 1e-4) / max(1, self.told)

    def claim(self, best: float) -> float:
        """The family with the least goes next: time had so far, weighed by how far it lies behind."""
        # A few trials say little about a family's best.
        lag = min(self.best / best, 2.0) if best < math.inf else 1.0
        power = _LAG_POWER * self.told / (self.told + _FIRST_BATCH)
        return float(max(self.asked, self.told) * self.trial_s * lag**power)


class TaskSearch:
    def __init__(self, survey: Survey, strategy: str | None, seed: int) -> None:
        self._families = {family.name: _FamilySearch(family, strategy, seed) for family in survey.families}
        self._suggestions = frozenset(survey.suggestions)
        self._waiting = deque(survey.suggestions)
        self._seen: set[Candidate] = set()

    def ask(self, count: int, within_s: float = math.inf) -> list[Candidate]:
        """New candidates, about as many as can be tried `within_s`; none only if nothing is left."""
        chosen = self._draw(self._waiting, count)
        while not chosen and (families := [f for f in self._families.values() if f.is_open or f.waiting]):
            best = min(family.best for family in self._families.values())
            turn = min(families, key=lambda family: family.claim(best))
            affordable = max(2.0, within_s / turn.trial_s) if turn.told else _FIRST_BATCH
            wanted = round(min(count, affordable))
            if turn.is_open and len(turn.waiting) < wanted:
                configs = turn.strategy.ask(wanted - len(turn.waiting))
                turn.is_open = bool(configs)
                turn.waiting.extend(turn.family.candidate(config) for config in configs)
            chosen = self._draw(turn.waiting, wanted)
            turn.asked += len(chosen)
        return chosen

    def tell(self, trial: Trial) -> None:
        self._seen.add(trial.candidate)
        if not (search := self._families.get(trial.candidate.family)):
            return
        search.told += 1
        search.spent_s += trial.cost_s
        search.best = min(search.best, trial.relative_time or math.inf)
        if (config := search.family.config(trial.candidate)) is not None:
            search.strategy.tell(config, trial.relative_time, trial.cost_s)

    def advise(self, standings: Mapping[Candidate, float]) -> None:
        """How candidates did elsewhere, the lowest best. Those outside this task's spaces are never tried."""
        for search in self._families.values():
            configs = ((search.family.config(candidate), value) for candidate, value in standings.items())
            search.strategy.advise({config: value for config, value in configs if config is not None})

    def give_back(self, candidates: Iterable[Candidate]) -> None:
        """Candidates that were asked for but never tried go first in their family's next turn."""
        for candidate in reversed(list(candidates)):
            self._seen.discard(candidate)
            if candidate in self._suggestions:
                self._waiting.appendleft(candidate)
            else:
                self._families[candidate.family].waiting.appendleft(candidate)
                self._families[candidate.family].asked -= 1

    def _draw(self, waiting: deque[Candidate], count: int) -> list[Candidate]:
        drawn: list[Candidate] = []
        while waiting and len(drawn) < count:
            if (candidate := waiting.popleft()) not in self._seen:
                self._seen.add(candidate)
                drawn.append(candidate)
        return drawn
