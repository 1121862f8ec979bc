"""The operands of the cases in use: made ahead on other cores, and dropped when memory runs short."""

from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor

from hotshape.backends.source.operands import Data, Operands, make_data
from hotshape.backends.source.rig import Rig
from hotshape.kernels.code import Code
from hotshape.kernels.definition import Case
from hotshape.trial import CandidateError, Outcome

MOST_AHEAD = 8


class Stock:
    def __init__(self, code: Code, rig: Rig, cores: int) -> None:
        self._code, self._rig = code, rig
        self._threads = ThreadPoolExecutor(min(cores, MOST_AHEAD))
        self._coming: dict[str, Future[Data]] = {}
        self._held: OrderedDict[str, Operands] = OrderedDict()

    def order(self, case: Case) -> None:
        """Sorting 128 MiB for a reference takes seconds, during which NumPy lets other threads run."""
        if case.label not in self._held and case.label not in self._coming:
            self._coming[case.label] = self._threads.submit(make_data, self._code, case)

    def get(self, case: Case) -> Operands:
        """They hold until others are asked for. Raises CandidateError."""
        if case.label not in self._held:
            self.order(case)
            self._held[case.label] = self._placed(self._coming.pop(case.label).result())
        self._held.move_to_end(case.label)
        return self._held[case.label]

    def _placed(self, data: Data) -> Operands:
        while sum(operands.held_bytes for operands in self._held.values()) > self._rig.room_bytes:
            self._held.popitem(last=False)[1].close()
        while True:
            try:
                return Operands(self._rig, data, self._code.kernel.tolerance)
            except MemoryError:
                if not self._held:
                    reason = "the device has no room for three copies of its arguments"
                    raise CandidateError(Outcome.UNSUPPORTED, reason) from None
                self._held.popitem(last=False)[1].close()
