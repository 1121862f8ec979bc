"""The output of hipblaslt-bench and rocblas-bench, and hipBLASLt's tuning files, which have the same rows."""

import re

from hotshape.records.problem import Problem
from hotshape.support.tables import cells_of, squeezed
from hotshape.workload.readers.fields import call_from, field_name
from hotshape.workload.readers.log import LogReader
from hotshape.workload.readers.rocblas import rocblas_call
from hotshape.workload.readers.several_gpus import CallsByGpu, gpu_columns, gpu_in
from hotshape.workload.source import Block
from hotshape.workload.tally import Call, Findings

# ROCm 6.4 writes no header, and always these columns.
_ROCM_6_4_HEADER = cells_of(
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,"
    "stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,"
    "bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs",
    ",",
)
_NEXT = r'"? *[,;\t] *"?'
_LEADING = rf"(?:(?:function|(?:[a-d]|compute)[_ ]type){_NEXT}){{0,6}}"
_HEADER = re.compile(rf"(?i)(?P<columns>{_LEADING}trans ?A\"? *(?P<delimiter>[,;\t]) *\"?trans ?B.*)")
# With its columns as a bench orders them, and none before them. Any other order is somebody's table.
_OWN_HEADER = re.compile(
    rf"(?im)^[ \t]*+(?:[^,;\t|\n]*[ :\]])?\"?{_LEADING}transA{_NEXT}transB{_NEXT}"
    rf"(?:grouped_gemm{_NEXT})?(?:batch_count{_NEXT})?m{_NEXT}n{_NEXT}k{_NEXT}alpha\b.*(?:hipblaslt|rocblas)-Gflops"
)
_ROW = re.compile(r"(?<![\w.])[NTC]\"? *([,;\t]) *\"?[NTC]\"? *\1.*", re.IGNORECASE)
_COMPLEX = re.compile(r"\(([^(),]*),([^(),]*)\)")  # hipblaslt-bench leaves its comma unquoted
_OF_THE_RUN = re.compile(r"(?i)rotating|flush|gran|freq|iters|gflops")
_CANDIDATE = re.compile(r"\[(\d+)\]:?\s*\"?\Z")


class BenchResults(LogReader):
    name = "bench results"
    marker = "git version:"

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._started = False
        self._columns = _columns(_ROCM_6_4_HEADER)  # none after the header of another function
        self._gpu_columns = gpu_columns(_ROCM_6_4_HEADER)
        self._calls = CallsByGpu(findings)
        self._from_rocblas = False
        # hipblaslt-bench prints a row for each candidate of a problem, and then the winner's again.
        self._lists_candidates = self._winner_follows = False
        self._problem: Problem | None = None

    @classmethod
    def starts_in(cls, block: Block) -> bool:
        return cls.marker in block.lowered or cls.has_own_header(block)

    @staticmethod
    def has_own_header(block: Block) -> bool:
        return "-gflops" in block.lowered and _OWN_HEADER.search(block.text) is not None

    def feed(self, block: Block) -> Block:
        self._started = self._started or self.starts_in(block)
        for number, line in block.lines() if self._started else ():
            lowered = line.lower()
            if "is supported" in lowered:
                self._lists_candidates, self._problem = True, None
            elif "trans" in lowered and (header := _HEADER.search(line)):
                self._start_rows(line, header)
            elif "rocblas-gflops" in lowered:
                self._columns = []
            elif "winner:" in lowered:
                self._winner_follows = True
            elif self._columns and (row := _ROW.search(line)):
                try:
                    self._add(self._cells(line, row), number)
                except ValueError as error:
                    self.findings.skip(number, error)
        return block

    def finish(self) -> None:
        self.tally.absorb(self._calls.merged())

    def _start_rows(self, line: str, header: re.Match[str]) -> None:
        cells = cells_of(header["columns"], header["delimiter"])
        columns, self._gpu_columns = _columns(cells), gpu_columns(cells)
        self._columns = columns if {"m", "n", "k", "trans_a"} <= set(columns) else []
        self.findings.why_empty = "has a bench's header but no row of a GEMM; copy the rows under it too"
        self._from_rocblas = "rocblas" in header["columns"].lower()
        if candidate := _CANDIDATE.search(line, 0, header.start()):
            self._lists_candidates = True
            if candidate[1] == "0" and not self._winner_follows and "winner" not in line.lower():
                self._problem = None
        self._winner_follows = False

    def _cells(self, line: str, row: re.Match[str]) -> list[str]:
        cells = cells_of(_COMPLEX.sub(r"(\1:\2)", row[0]), row[1])
        if leading := self._columns.index("trans_a"):
            cells = re.findall(r"\w+", line[: row.start()])[-leading:] + cells
        if len(cells) < len(self._columns) or any(cells[len(self._columns) :]):
            raise ValueError(f"the row has {len(cells)} cells, but there are {len(self._columns)} columns")
        return [cell.strip('"`') for cell in cells]

    def _call(self, fields: dict[str, str]) -> Call:
        if "a_type" not in fields:
            fields["dtype"] = self.findings.dtype or assumed_type(fields, self.findings)
        if not self._from_rocblas:
            if fields.get("bias_type", "").lower().startswith("non-supported"):
                del fields["bias_type"]
            return call_from({"bias": "false", **fields})
        batching = (
            "_strided_batched" if "stride_a" in fields else "_batched" * (fields.get("batch", "1") != "1")
        )
        return rocblas_call(fields.get("function", f"gemm{batching}_ex"), fields, self.findings)

    def _add(self, cells: list[str], line: int) -> None:
        call = self._call({name: cell for name, cell in zip(self._columns, cells, strict=False) if name})
        if not (self._lists_candidates and call.problem == self._problem):
            self._problem = call.problem
            self._calls.add(call, gpu_in(cells, self._gpu_columns), line)
            self.findings.note("Bench results have no counts, so each record is taken as one call.")


def is_bench_header(cells: list[str]) -> bool:
    """In any order and with any delimiter, as after a spreadsheet."""
    return any(re.fullmatch("(hip|roc)blas(lt)?gflops", squeezed(cell)) for cell in cells)


def assumed_type(fields: dict[str, str], findings: Findings) -> str:
    """Of the inputs, which old benches do not print."""
    if "d_type" not in fields:
        findings.note("Bench results that name no type are read as f32; --dtype sets another.")
        return "f32"
    findings.note("Bench results that name only D's type are taken to have inputs of that type.")
    return "i8" if fields["d_type"].lower() == "i32_r" else fields["d_type"]


def _columns(cells: list[str]) -> list[str | None]:
    """The field in each column. Those from the timing set-up on describe a run, and not the problem."""
    while cells and not cells[-1]:
        cells.pop()
    names = [field_name(cell) for cell in cells]
    start = next((at for at, cell in enumerate(cells) if _OF_THE_RUN.search(cell)), len(cells))
    columns: list[str | None] = [name or cell for name, cell in zip(names[:start], cells, strict=False)]
    for name in names[start:]:  # a second `us` is the time of the check on the CPU
        columns.append(name if name in ("us", "calls") and name not in columns else None)
    return columns
