"""The classic cuBLAS log (CUBLAS_LOGINFO_DBG=1), in which a record has a line for each argument."""

import functools
import re
from typing import Any

from hotshape.records.problem import Origin, Problem
from hotshape.workload import values
from hotshape.workload.readers.cublaslt import COMPUTE_TYPES
from hotshape.workload.readers.log import CUT_OFF, LogReader
from hotshape.workload.source import Block
from hotshape.workload.tally import Call, Findings

_LINE = re.compile(
    r"i!(?: cublas \(v[^()\n]{0,40}\) function \w+ (?P<function>\w+)"
    r"|[ \t]+(?P<argument>\w+): type=[^;\n]{0,200}; val=(?P<value>.*)"
    r"|[ \t]*(?P<end>time:|process=)(?:.{0,400}mathmode=(?P<mode>[^;\n]*))?)",
    re.IGNORECASE,
)
_FUNCTION = re.compile(r"cublas([sdhcz]?)gemm(stridedbatched|batched)?(ex)?(?:_v2)?(?:_64)?")
_ADDRESS = re.compile(r"pointer \(in hex:0x(?:0x)?(?:[0-9a-f]*([0-9a-f])|\(nil\))\)")
_SIZES = {name: name for name in ("m", "n", "k", "lda", "ldb", "ldc")}
_BATCH_SIZES = {"batchcount": "batch", "stridea": "stride_a", "strideb": "stride_b", "stridec": "stride_c"}
_MATH_MODES = {"cublas_tf32_tensor_op_math": "tf32", "cublas_tensor_op_math": "f32_fast_f16"}
_PLAIN_MODES = ("", "cublas_default_math", "cublas_math_disallow_reduced_precision_reduction")

Arguments = tuple[tuple[str, str], ...]


class CublasLog(LogReader):
    name = "classic cuBLAS log"
    marker = "i! cublas (v"

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._function = ""  # of the GEMM record that is open
        self._line = 0
        self._arguments: list[tuple[str, str]] = []
        self._complete = False  # its arguments are all there, and only the math mode is to come

    def feed(self, block: Block) -> Block:
        if not self._function and self.marker not in block.lowered:
            return block
        text = block.text
        line, counted = block.first_line, 0
        for found in _LINE.finditer(text):
            if found["function"]:
                self._close(None)
                if "gemm" in found["function"].lower():
                    line, counted = line + text.count("\n", counted, found.start()), found.start()
                    self._function, self._line = found["function"], line
            elif not self._function:
                continue
            elif found["argument"]:
                self._arguments.append((found["argument"].lower(), _value(found["value"].lower())))
                if len(self._arguments) > 64:
                    self._close(None)
            elif found["end"].lower() == "time:":
                self._complete = True
            else:
                self._complete = not block.unterminated or (found["mode"] or "").lower().endswith("_math")
                self._close((found["mode"] or "").lower())
        return block

    def finish(self) -> None:
        self._close(None)

    def _close(self, math_mode: str | None) -> None:
        function, arguments, complete = self._function, tuple(self._arguments), self._complete
        self._function, self._arguments, self._complete = "", [], False
        if "grouped" in function.lower():
            self.findings.shapeless[function] += 1  # its sizes are arrays, of which the log has the addresses
        elif function and (math_mode is None or not complete):
            self.findings.skip(self._line, CUT_OFF)
        elif function:
            try:
                self.tally.add(_call(function, arguments, math_mode))
                self.findings.note("The classic cuBLAS log does not give beta, which is taken to be 0.")
            except ValueError as error:
                self.findings.skip(self._line, error)


def _value(text: str) -> str:
    """Of an address only the last digit, which gives its alignment; of an enumerator only the name."""
    address = _ADDRESS.match(text)
    return (address[1] or "0") if address else text.partition("(")[0].strip()


@functools.lru_cache(maxsize=4096)
def _call(function: str, arguments: Arguments, math_mode: str) -> Call:
    given = dict(arguments)
    if len(given) < len(arguments):
        raise ValueError("the record is mixed with another")
    try:
        return _call_of(function, given, math_mode)
    except KeyError as error:
        raise ValueError(f"{error.args[0]} is missing") from None


def _call_of(function: str, given: dict[str, str], math_mode: str) -> Call:
    known = _FUNCTION.fullmatch(function.lower())
    letter, batching = (known[1], known[2]) if known else (function[6:7], None)
    unknown = [] if known and batching != "batched" else [("function", function)]
    sizes = _SIZES | _BATCH_SIZES if batching == "stridedbatched" else dict(_SIZES)
    sizes |= {"batchcount": "batch"} if "batchcount" in given else {}
    fields: dict[str, Any] = {field: values.whole(name, given.pop(name)) for name, field in sizes.items()}
    for operand in "abc":
        fields[f"{operand}_type"] = values.element_type("the type", given.pop(f"{operand}type", letter))
        last_digit = given.pop(operand, given.pop(f"{operand}array", "0"))
        if last_digit not in list("0123456789abcdef"):
            raise ValueError(f"{operand.upper()} is not an address")
        fields[f"align_{operand}"] = values.alignment(0 if unknown else int(last_digit, 16))
    for operand in "ab":
        fields[f"trans_{operand}"] = values.transpose(f"trans{operand}", given.pop(f"trans{operand}"))
    word = (given.pop("computetype", letter) if letter else given.pop("computetype")).upper()
    if word.startswith("CUBLAS_"):
        word = word.removeprefix("CUBLAS_")
        compute_type = COMPUTE_TYPES.get(word, word)
        unknown += [] if word in COMPUTE_TYPES else [("computeType", word)]
    else:  # a typed function, or a release before 11
        compute_type = values.element_type("computeType", word)
    for mode in (part.partition("(")[0].strip() for part in math_mode.split("|")):
        if mode in _MATH_MODES and compute_type == fields["a_type"] == "f32":
            compute_type = _MATH_MODES[mode]
        elif mode not in _MATH_MODES and mode not in _PLAIN_MODES:
            unknown.append(("MathMode", mode.upper()))
    algorithm = given.pop("algo", "default")
    unknown += [pair for pair in given.items() if pair[0] not in ("handle", "alpha", "beta")]
    fields.update(d_type=fields["c_type"], align_d=fields["align_c"], compute_type=compute_type)
    origin = Origin(api="classic", algorithm=() if "default" in algorithm else (("algo", algorithm.upper()),))
    return Call(Problem.of(dtype=fields.pop("a_type"), unknown=unknown, **fields), origin)
