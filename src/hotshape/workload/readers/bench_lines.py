"""Command lines for hipblaslt-bench (HIPBLASLT_LOG_MASK=32) and rocblas-bench (ROCBLAS_LAYER=2)."""

import functools
import re
from typing import ClassVar

from hotshape.workload import values, vocabulary
from hotshape.workload.readers import script
from hotshape.workload.readers.fields import IRRELEVANT, call_from, field_name, merged_fields
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.readers.rocblas import rocblas_call
from hotshape.workload.source import Block
from hotshape.workload.tally import Call, Findings

_SHORT_FLAGS = {"-r": "dtype", "-i": "iters", "-j": "cold_iters", "-f": "function", "-v": "verify"}
# Those of the other functions, and of the bench itself. Its scripts give them to every function.
_OTHER_ROCBLAS_FLAG = re.compile("side|uplo|diag|inc[xy]|stride_[xy]|k[lu]|api|init|t|test")
_NEED_A_VALUE = re.compile(
    r"[mnk]|ld.|stride_.|trans_.|(?!log_)\w*type|batch|alpha|beta|function|solution_index|flags|activation|api_method"
)
_SWITCHES = frozenset(("verify", "use_gpu_timer", "print_kernel_info", "flush", "any_stride", "c_equal_d"))
_FLAG = re.compile(r"--?[A-Za-z]\w*")
_SHELL_TAIL = re.compile(r"[>|#&;`)]")
# The rest of the line and its continuations.
_ARGUMENTS = r"""(?:\.exe|["'])?([ \t].*(?:(?<=\\)\n+.*)*)"""


class _BenchLines(RepeatedLines):
    always_logged: ClassVar[frozenset[str]]  # flags that tell the library's lines from people's

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        # The flags and last word of the latest line that the library wrote, by its first flag and function.
        self._models: dict[tuple[str, str], tuple[list[str], str]] = {}

    def pattern_in(self, text: str) -> str:
        """A line may hold several commands. To look for where they end is slow, so logs are spared it."""
        return self.pattern.replace(".*", r"[^;&\n]*") if ";" in text or "&" in text else self.pattern

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        raise NotImplementedError

    def parse(self, record: str, unterminated: bool) -> Call | None:
        try:
            return self._parse(_before_shell_tail(record).replace("\\\n", " ").split(), unterminated)
        except ValueError as error:
            if "$" not in str(error):
                raise
            raise ValueError(f"{error} (it is a shell variable; {script.REMEDY})") from None

    def _parse(self, words: list[str], unterminated: bool) -> Call | None:
        if not words or not (words[0].startswith("-") or (words[0].startswith("$") and "-k" in words)):
            return None  # prose that mentions the program
        flags = _flags(words)
        kind = (words[0], flags.get("function", [""])[-1])
        if unterminated and kind in self._models and _is_cut(list(flags), words[-1], *self._models[kind]):
            raise ValueError(CUT_OFF)
        call = self.call(flags)
        if call and flags.keys() >= self.always_logged:
            self._models[kind] = (list(flags), words[-1])
        return call


class HipblasltBenchLines(_BenchLines):
    name = "hipblaslt-bench lines"
    always_logged = frozenset(("ldd", "stride_d", "alpha"))
    marker = "hipblaslt-bench"
    pattern = marker + _ARGUMENTS

    def feed(self, block: Block) -> Block:
        # The largest logs are these, so their lines are taken out before anything else reads the block.
        return super().feed(self.take(block))

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        if not flags.keys() & {"m", "n", "k", "api_method"}:
            return None  # such as --version or --yaml
        typed = flags.keys() & {"a_type", "dtype"}
        as_logged = flags.keys() >= self.always_logged and "dtype" not in flags
        if ("api_method" in flags and not typed) or (as_logged and "compute_type" not in flags):
            raise ValueError(f"{CUT_OFF} before its types")
        fields = _with_room(merged_fields(flags))
        if not typed:
            self.findings.note("Bench lines that name no type are read as f16, as hipblaslt-bench does.")
        if "dtype" in fields:  # --precision is the type of all four matrices
            fields = dict.fromkeys(("b_type", "c_type", "d_type"), fields["dtype"]) | fields
        elif "f8" in fields.get("a_type", "").lower() and not fields.keys() & {"c_type", "d_type"}:
            fields["d_type"] = "f16"  # the default of --precision
        return call_from({"dtype": "f16", "bias": "false", **fields})


class RocblasBenchLines(_BenchLines):
    name = "rocblas-bench lines"
    always_logged = frozenset(("ldc", "alpha"))
    marker = "rocblas-bench"
    pattern = marker + _ARGUMENTS

    def call(self, flags: dict[str, list[str]]) -> Call | None:
        function = flags.get("function", [""])[-1]
        if "gemm" not in function.lower():
            return None
        flags = {name: texts for name, texts in flags.items() if not _OTHER_ROCBLAS_FLAG.fullmatch(name)}
        fields = _with_room(merged_fields(flags))
        # The library's own lines have -r before the sizes, or else a type for each matrix.
        if not fields.keys() & {"dtype", "a_type"} and not ("_ex" in function.lower() and "alpha" in fields):
            self.findings.note("rocblas-bench lines that name no type are read as f32, as the bench does.")
            fields["dtype"] = "f32"
        if "_ex" in function.lower():
            fields = _with_default_types(fields)
        return rocblas_call(function, fields, self.findings)


def _is_cut(flags: list[str], last_word: str, model_flags: list[str], model_word: str) -> bool:
    """Whether a file's last line, which has no line break, stops short of the one that is its model."""
    if last_word != model_word and model_word.startswith(last_word) and not model_word.isdigit():
        return True
    has_all_that_matters = set(model_flags) <= {*flags, *IRRELEVANT.split()}
    ends_otherwise = flags[-1] not in model_flags and field_name(flags[-1]) and has_all_that_matters
    return model_flags[-1] not in flags and not ends_otherwise


def _with_default_types(fields: dict[str, str]) -> dict[str, str]:
    """In rocblas-bench, --precision stands for each type that is not given. Its default is f32."""
    if fields.get("dtype", "").lower() in ("h", "f16_r"):
        return {"c_type": "f16", "compute_type": "f16", **fields}
    if fields.keys() >= {"a_type", "b_type"} and fields["a_type"].lower() in ("h", "f16_r", "bf16_r"):
        return {"c_type": fields.get("d_type") or fields.get("dtype", "f32"), **fields}
    return fields


def _with_room(fields: dict[str, str]) -> dict[str, str]:
    """Both benches raise a leading dimension that is too small for its matrix."""
    rows_of = {
        "lda": "m" if fields.get("trans_a", "N") in "Nn" else "k",
        "ldb": "k" if fields.get("trans_b", "N") in "Nn" else "n",
        "ldc": "m",
        "ldd": "m",
    }
    for name, size in rows_of.items():
        ld, rows = fields.get(name), fields.get(size)
        if ld and rows and ld != rows and 0 <= values.whole(name, ld) < values.whole(size, rows):
            fields[name] = rows
    return fields


def bare_command(line: str) -> str | None:
    """A line that starts with the program's name, with stand-ins for stray text. None if it has no flags."""
    program, *pieces = re.split(r"([ \t]+)", _before_shell_tail(line))
    words = pieces[1::2]
    if not (words and _FLAG.fullmatch(words[0])):
        return None
    expects_value = False
    for at, word in enumerate(words):
        is_flag = bool(_FLAG.fullmatch(word))
        known_flag = is_flag and bool(word.lower() in _SHORT_FLAGS or field_name(word))
        if word and not known_flag and not (expects_value and not is_flag and vocabulary.is_known(word)):
            words[at] = "--" * is_flag + vocabulary.stand_in(word)
        expects_value = known_flag
    pieces[1::2] = words
    return program + "".join(pieces)


def _before_shell_tail(text: str) -> str:
    return _SHELL_TAIL.split(text.replace(" 2>", " >"))[0]


def _flags(words: list[str]) -> dict[str, list[str]]:
    """The values of each flag, in order; `true` for a flag that has none."""
    flags: dict[str, list[str]] = {}
    waiting = None  # the flag that has no value yet
    for word in words:
        name = _flag_name(word) if word[0] == "-" else None
        if waiting in _SWITCHES and "$" in word:  # which may hold more flags
            waiting = None
        if waiting:
            flags.setdefault(waiting, []).append(_switched_on(waiting) if name else word.strip("\"'"))
        elif not name:
            raise ValueError(f"{values.quoted(word)} stands where a flag should")
        waiting = name
    if waiting:
        flags.setdefault(waiting, []).append(_switched_on(waiting))
    return flags


@functools.lru_cache(maxsize=1024)
def _flag_name(word: str) -> str | None:
    if not _FLAG.fullmatch(word):
        return None
    return _SHORT_FLAGS.get(word.lower()) or field_name(word) or word.lstrip("-")


def _switched_on(name: str) -> str:
    if _NEED_A_VALUE.fullmatch(name):
        raise ValueError(f"{name if field_name(name) else values.quoted(name)} has no value")
    return "true"
