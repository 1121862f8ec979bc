"""Recognise a file by its content, and hand it to its reader."""

import contextlib
import re
from collections.abc import Iterable

from hotshape.errors import InputError
from hotshape.workload import own_format
from hotshape.workload.readers import rewritten_profile, script, size_list, table, trace
from hotshape.workload.readers.aiter_log import AiterLines
from hotshape.workload.readers.amd_profile import ProfileLines
from hotshape.workload.readers.amd_results import BenchResults
from hotshape.workload.readers.bench_lines import HipblasltBenchLines, RocblasBenchLines
from hotshape.workload.readers.cublas_classic import CublasLog
from hotshape.workload.readers.cublaslt import CublasLtLog
from hotshape.workload.readers.log import LogReader
from hotshape.workload.readers.rocblas import RocblasTraceLines
from hotshape.workload.readers.tunableop import TunableOpRows
from hotshape.workload.source import Block, Source
from hotshape.workload.tally import Findings

# Formats that fill a whole file. Each module has `matches(head)` and `read(source, findings)`.
DOCUMENTS = (own_format, trace, rewritten_profile)
# Formats whose records stand among other output. Each sees what the ones before it leave.
LOGS: tuple[type[LogReader], ...] = (
    HipblasltBenchLines,
    RocblasBenchLines,
    CublasLtLog,
    TunableOpRows,  # a row can end in what looks like a profile record
    ProfileLines,
    RocblasTraceLines,
    AiterLines,
    CublasLog,
    BenchResults,
)

_RECORD_INSTEAD = "record the program with `hotshape capture`, or with torch.profiler and record_shapes=True"
_SUITE = (
    "is a test suite for rocblas-bench or hipblaslt-bench; "
    "run it with --yaml under ROCBLAS_LAYER=2 or HIPBLASLT_LOG_MASK=32, and give that log"
)
# Formats that are not read, though parts of them would pass for records or for a trace.
_FOREIGN = {
    r"(?ms)\A(?=.*^(Tests|Definitions|Known bugs) *:\s+[-#])(?=.*(matrix_size|category|_bug|- &\w))": _SUITE,
    r'(?s)\A\s*\{\s*"rocprofiler-sdk-tool"|\A\s*[\[{]\s*["{].*"(?:CPU HIP API|BeginNs)"': (
        f"is rocprof's JSON, which has kernels but no GEMM sizes; {_RECORD_INSTEAD}"
    ),
}
# By how they start. U+FFFD stands for each byte that is not UTF-8.
_PACKED = {
    "PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    "\ufffd\ufffd\x11": "is a spreadsheet; save it as CSV",
    "(\ufffd/\ufffd": "is packed with zstd; unpack it, or pipe it in with `-`",
    "\ufffd7zXZ": "is packed with xz; unpack it, or pipe it in with `-`",
    "SQLite format 3": f"is a database, such as a profiler's; {_RECORD_INSTEAD}",
    "BZh9": "is packed with bzip2; unpack it, or pipe it in with `-`",
}
_COMMENTED_RECORD = re.compile(r"(?i)\s-k +\d|\bK: *\d|TunableOp_\w+,|\]\[cublasLt|gemm\w{0,20},[NT],")
_NOT_TEXT = re.compile(r"[\x01-\x06]|\ufffd{64}")
# Tried in order on the start of a file that gave no calls.
_LOOKALIKES = {
    r"\A\s*\Z": "is empty; check that the program made GEMM calls while the log was on",
    r'"(traceEvents|schemaVersion|problems|schema)"': "is not valid JSON; remove any text before the `{`",
    r"(?m)^Tests *:": _SUITE,
    r"(?m)^GlobalParameters *:": "is a Tensile configuration; give the log that its sizes came from",
    r"Kernel_?Name|TotalDurationNs": f"is a profiler's table, without GEMM sizes; {_RECORD_INSTEAD}",
    r"\$.* -k ": f"names its program by a shell variable; give the lines that run ({script.REMEDY})",
    r'"BLOCK_SIZE_M"': f"holds a Triton kernel's tuned settings, and no GEMM calls; {_RECORD_INSTEAD}",
    r"\[aiter\]": "is AITER's log, but names no GEMM's shape; set AITER_LOG_TUNED_CONFIG=1",
    r"\[HIPBLASLT\]": "is a hipBLASLt log without bench lines; set HIPBLASLT_LOG_MASK=32 and no log level",
    r"\A\s*\d+([,;\t x]+\d+){2}": "has numbers but no header to say what they are; add one such as m,n,k",
    r"\A\s*[^\n,;\t]*([,;\t][^\n,;\t]*){2}": "has no GEMM calls, nor a header with the columns m, n and k",
}
_UNRECOGNISED = "has no GEMM calls; give a library's log, a PyTorch trace or a table with m, n and k"


def read_source(source: Source, findings: Findings) -> None:
    """Fill `findings`. Where there are no calls, its `why_empty` says why."""
    head = source.head
    findings.why_empty = next((why for start, why in _PACKED.items() if head.startswith(start)), None)
    foreign = (why for pattern, why in _FOREIGN.items() if re.match(pattern, head))
    findings.why_empty = findings.why_empty or next(foreign, None)
    header = table.header_line(head)
    # A log can have holes, where two processes wrote it.
    if header is None and _NOT_TEXT.search(head) and not _has_records(head):
        findings.why_empty = findings.why_empty or "is a binary file; give a log, a trace or a table as text"
    if findings.why_empty:
        return
    if document := next((document for document in DOCUMENTS if document.matches(head)), None):
        source.limit_problems_early()
        document.read(source, findings)
    elif size_list.matches(head) and not _has_records(head):  # a program's output can resemble these two
        source.limit_problems_early()
        size_list.read(source, findings)
    elif header is not None and _is_table(head, header):
        table.read(source, findings)
    else:
        source.limit_problems_early()
        _read_log(source.blocks(), findings)
    if source.cut_short and not any(record.line >= source.line for record in findings.skipped[-1:]):
        findings.skip(source.line, "the gzip file is cut off")
    lookalike = next((why for pattern, why in _LOOKALIKES.items() if re.search(pattern, head[:4096])), None)
    findings.why_empty = findings.why_empty or lookalike or _UNRECOGNISED


def _has_records(head: str) -> bool:
    trial = Findings("")
    with contextlib.suppress(InputError):
        _read_log([Block(head, 1)], trial)
    return trial.has_calls


def _is_table(head: str, header: int) -> bool:
    """A bench's header lines would pass for a table's, even should every row be damaged."""
    block = Block(head, 1)
    if header == 0:
        return not BenchResults.has_own_header(block)
    return not BenchResults.starts_in(block) and not _has_records(head)


def _read_log(blocks: Iterable[Block], findings: Findings) -> None:
    readers = [reader(findings) for reader in LOGS]
    variables = script.Variables()
    for block in blocks:
        block, comments = script.without_comments(block)
        if comments and _COMMENTED_RECORD.search(comments):
            findings.note("Lines that are commented out are left out.")
            findings.why_empty = "has GEMM calls only in comments; uncomment those that count"
        block = variables.expand(block)
        for reader in readers:
            block = reader.feed(block)
    for reader in readers:
        reader.finish()
    for name in list(findings.shapeless):
        calls = findings.shapeless.pop(name)
        findings.shapeless[findings.screen.text(name)] += calls
