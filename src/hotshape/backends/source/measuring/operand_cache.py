"""The operands of the cases in use: made ahead on other cores, and dropped when memory runs short."""

from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor

from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import Case
from hotshape.backends.source.measuring.case_data import CaseData, make_case_data
from hotshape.backends.source.measuring.executor import Executor
from hotshape.backends.source.measuring.operands import Operands
from hotshape.records.trial import CandidateError, Outcome

MOST_AHEAD = 8


class OperandCache:
    def __init__(self, code: Code, executor: Executor, cores: int) -> None:
        self._code, self._executor = code, executor
        self._threads = ThreadPoolExecutor(min(cores, MOST_AHEAD))
        self._prefetched: dict[str, Future[CaseData]] = {}
        self._held: OrderedDict[str, Operands] = OrderedDict()

    def prefetch(self, case: Case) -> None:
        """Sorting 128 MiB for a reference takes seconds, during which NumPy lets other threads run."""
        if case.label not in self._held and case.label not in self._prefetched:
            self._prefetched[case.label] = self._threads.submit(make_case_data, self._code, case)

    def get(self, case: Case) -> Operands:
        """They are valid until those of another case are asked for. Raises CandidateError."""
        if case.label not in self._held:
            self.prefetch(case)
            self._held[case.label] = self._placed(self._prefetched.pop(case.label).result())
        self._held.move_to_end(case.label)
        return self._held[case.label]

    def _placed(self, data: CaseData) -> Operands:
        while sum(operands.held_bytes for operands in self._held.values()) > self._executor.room_bytes:
            self._held.popitem(last=False)[1].close()
        while True:
            try:
                return Operands(self._executor, data, self._code.kernel.tolerance)
            except MemoryError:
                if not self._held:
                    reason = "the device has no room for the copies of its arguments that checking needs"
                    raise CandidateError(Outcome.UNSUPPORTED, reason) from None
                self._held.popitem(last=False)[1].close()
