"""Command lines for hipblaslt-bench (HIPBLASLT_LOG_MASK=32) and rocblas-bench (ROCBLAS_LAYER=2)."""

import re

from hotshape.workload import values
from hotshape.workload.readers.fields import call_from, field_name, merged_fields
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.readers.rocblas import rocblas_call
from hotshape.workload.source import Block
from hotshape.workload.tally import Call, Findings

_SHORT_FLAGS = {"-r": "dtype", "-i": "iters", "-j": "cold_iters", "-f": "function", "-v": "verify"}
_NEED_A_VALUE = re.compile(r"[mnk]|ld.|stride_.|trans_.|\w*type|batch|alpha|beta|activation|api_method")
_FLAG = re.compile(r"--?[A-Za-z]\w*")
_SHELL_TAIL = re.compile(r"\s(?:\d?>|[|#&])|;")
# The rest of the line and its continuations, unless the line is commented out.
_ARGUMENTS = rb"(?<!# %b)(?<!#%b)(?:\.exe)?([ \t].*(?:(?<=\\)\n.*)*)"


class _BenchLines(RepeatedLines):
    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._endings: set[str] = set()  # the last flags of the lines so far
        self._words: set[str] = set()  # and their values

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        raise NotImplementedError

    def parse(self, record: str, unterminated: bool) -> Call | None:
        words = _SHELL_TAIL.split(record)[0].replace("\\\n", " ").split()
        if not words or not words[0].startswith("-"):
            return None  # prose that mentions the program
        if unterminated and self._looks_cut(words):
            raise ValueError(CUT_OFF)
        flags = _flags(words)
        call = self.call(flags)
        if call and len(self._words) < 1000:
            self._endings.add(next(reversed(flags)))
            self._words.update(word for word in words[-1:] if not word.isdigit())
        return call

    def _looks_cut(self, words: list[str]) -> bool:
        """A library ends all its lines with the same flag. People's lines are held to nothing."""
        if len(self._endings) != 1 or self._endings & {"m", "n", "k", "dtype", "trans_b"}:
            return False
        in_a_word = words[-1] not in self._words and any(word.startswith(words[-1]) for word in self._words)
        return in_a_word or not self._endings <= _flags(words).keys()


class HipblasltBenchLines(_BenchLines):
    name = "hipblaslt-bench lines"
    marker = b"hipblaslt-bench"
    pattern = marker + _ARGUMENTS % (marker, marker)

    def feed(self, block: Block) -> Block:
        # The largest logs are these, so their lines are taken out before anything else reads the block.
        return super().feed(self.take(block))

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        if not flags.keys() & {"m", "n", "k", "api_method"}:
            return None  # such as --version or --yaml
        typed = flags.keys() & {"a_type", "dtype"}
        as_logged = flags.keys() >= {"ldd", "stride_d"} and "dtype" not in flags
        if ("api_method" in flags and not typed) or (as_logged and "compute_type" not in flags):
            raise ValueError(f"{CUT_OFF} before its types")
        fields = merged_fields(flags)
        if not typed:
            self.findings.note("Bench lines that name no type are read as f16, as hipblaslt-bench does.")
        return call_from({"dtype": "f16", "bias": "false", **fields})


class RocblasBenchLines(_BenchLines):
    name = "rocblas-bench lines"
    marker = b"rocblas-bench"
    pattern = marker + _ARGUMENTS % (marker, marker)

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        function = flags.get("function", [""])[-1]
        if "gemm" not in function.lower():
            return None
        return rocblas_call(function, merged_fields(flags), self.findings)


def _flags(words: list[str]) -> dict[str, list[str]]:
    """The values of each flag, in order; `true` for a flag that has none."""
    flags: dict[str, list[str]] = {}
    position = 0
    while position < len(words):
        word = words[position]
        if not _FLAG.fullmatch(word):
            raise ValueError(f"{values.quoted(word)} stands where a flag should")
        name = _SHORT_FLAGS.get(word.lower()) or field_name(word) or word.lstrip("-")
        has_value = position + 1 < len(words) and not _FLAG.fullmatch(words[position + 1])
        if not has_value and _NEED_A_VALUE.fullmatch(name):
            raise ValueError(f"{word} has no value")
        flags.setdefault(name, []).append(words[position + 1].strip("\"'") if has_value else "true")
        position += 1 + has_value
    return flags
