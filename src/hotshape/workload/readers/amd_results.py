"""hipBLASLt's tuning files, and the output of hipblaslt-bench, whose rows they are made of."""

import re

from hotshape.workload.readers.fields import call_from, field_name
from hotshape.workload.readers.log import LogReader
from hotshape.workload.readers.table import cells_of
from hotshape.workload.source import Block
from hotshape.workload.tally import Findings

# ROCm 6.4 writes no header, and always these columns.
_ROCM_6_4_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,"
    "stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,"
    "bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
_HEADER = re.compile(r"transA\"? *([,;\t]) *\"?transB.*", re.IGNORECASE)
_ROW = re.compile(r"(?<![\w.])[NTC]\"? *([,;\t]) *\"?[NTC]\"? *\1.*", re.IGNORECASE)


class BenchResults(LogReader):
    name = "hipBLASLt results"
    marker = "git version:"

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._started = False
        self._columns = _columns(_ROCM_6_4_HEADER.split(","))
        self._rows_of_problem: int | None = None  # the bench prints one for each candidate

    def feed(self, block: Block) -> Block:
        self._started = self._started or self.marker in block.lowered
        for number, line in block.lines() if self._started else ():
            if "is supported" in line.lower():
                self._rows_of_problem = 0
            elif header := _HEADER.search(line):
                self._columns = _columns(cells_of(header[0], header[1]))
            elif (row := _ROW.search(line)) and not self._rows_of_problem:
                if self._rows_of_problem == 0:
                    self._rows_of_problem = 1
                try:
                    # A complex alpha is printed with a comma inside it.
                    self._add(cells_of(re.sub(r"\(([^(),]*),[^(),]*\)", r"\1", row[0]), row[1]))
                except ValueError as error:
                    self.findings.skip(number, error)
        return block

    def _add(self, cells: list[str]) -> None:
        if len(cells) < len(self._columns) or any(cells[len(self._columns) :]):
            raise ValueError(f"the row has {len(cells)} cells, but there are {len(self._columns)} columns")
        fields = {name: cell.strip('"') for name, cell in zip(self._columns, cells, strict=False) if name}
        self.tally.add(call_from({"bias": "false", **fields}))
        self.findings.note("hipBLASLt's results have no counts, so each record is taken as one call.")


def _columns(cells: list[str]) -> list[str | None]:
    """The field in each column. Those from the timing set-up on describe a run, and not the problem."""
    while cells and not cells[-1]:
        cells.pop()
    names = [field_name(cell) for cell in cells]
    results = (at for at, cell in enumerate(cells) if re.search("rotating|flush|freq|gflops", cell.lower()))
    start = next(results, len(cells))
    problem = [name or cell for name, cell in zip(names[:start], cells, strict=False)]
    return [*problem, *(name if name in ("us", "calls") else None for name in names[start:])]
