"""Tell the libraries' own words from a program's output that has run into a log line, and may be secret.

What a reader does not understand stays in the problem, and so reaches every file that we write. Unless it is
made of the libraries' words and numbers, a short digest stands in for it there.
"""

import functools
import hashlib
import operator
import re

from msgspec.structs import replace

from hotshape.records.problem import Origin, Problem

# In lower case, and split at whatever is not a letter. Taking a word out changes the keys of problems.
_WORDS = """
    [a-z] bf tf xf fp fn fnuz ue u?int float (mx|nv)fp invalid true false none
    unknown undefined default x?auto
    compute(type)? fast pedantic emulated bfx fixedpoint type scalar vector vec blk outer block scale out
    ([a-e]|dout)scale(mode|pointer)? [a-d]desc ld[a-e]? stride order row col planeoffsetbytes
    batch(ed|mode)? strided pointer(mode)? array host device alpha beta zero trans[a-c] op
    fill(mode)? mode full lower upper epilogue aux bias d?relu d?gelu bgrad[ab]? swish silu clamp sigmoid tanh
    epilogueaux(pointer|ld|batchstride|datatype|scalepointer|amaxpointer|scalemode) biasbatchstride
    amax(d|dpointer|scale[ab]) emulationdesc strategy eager performant bits set math(mode)? tensor
    function cublas cublas[sdhcz]?gemm(strided|grouped)?(batched)?(ex)? m?(strided)?(batched|ex)
    cublaslt([a-z]{3})?matmul grouped [hsdcz]?gemmt? rocblas hipblaslt
    algo(id)? dfalt tile stages matmul reduction(scheme)? scheme inplace output numsplitsk customoption
    cluster(shape)? inner(shape)? shape mma ctaswizzling scheduling(mode)? policy load balancing spread
    solution index splitk wgm cu efficiency alt impl round(ing)? stochastic check
    gradient use scalealpha input type[ab] flags source activation dtype operator not recorded mx(block)?[ab]?
    classic lt cpp mix heuristic all hpl trig rand norm dist unrecognised
"""
_WORD = re.compile("|".join(_WORDS.split()))
_SPELLING = re.compile(r"[\w .,:=|+\-\[\]?]*", re.ASCII)
_LONG_NUMBER = re.compile(r"\d{20}")
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?:\\.|[^\\])*?\1""")  # as `repr` writes one
_STAND_IN = re.compile(r"withheld_[0-9a-f]{4}")
_NAMED_FIELDS = (
    *("a_type", "b_type", "c_type", "d_type", "compute_type", "scale_type", "bias_type"),
    *("activation", "scale_a", "scale_b"),
)
_names_in = operator.attrgetter(*_NAMED_FIELDS)

Pairs = tuple[tuple[str, str], ...]


@functools.lru_cache(maxsize=4096)
def is_known(text: str) -> bool:
    if _STAND_IN.fullmatch(text):
        return True
    words = re.findall("[a-z]+", text.lower())
    return bool(_SPELLING.fullmatch(text) and not _LONG_NUMBER.search(text)) and all(
        map(_WORD.fullmatch, words)
    )


def stand_in(text: str) -> str:
    """Long enough to keep problems of one shape apart, and too short to give the text away."""
    return f"withheld_{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:4]}"


def without_quotations(message: str) -> str:
    """A message quotes input, which a terminal may show and a file may not."""
    return _QUOTATION.sub("'…'", message)


class Screen:
    """Puts stand-ins for stray text, and keeps the text for the terminal."""

    def __init__(self) -> None:
        self.withheld: dict[str, str] = {}  # by stand-in

    def text(self, text: str) -> str:
        return text if is_known(text) else self._withhold(text)

    def problem(self, problem: Problem) -> Problem:
        names = _names_in(problem)
        if not problem.unknown and all(map(is_known, filter(None, set(names)))):
            return problem
        named = zip(_NAMED_FIELDS, names, strict=True)
        screened = {field: self.text(name) for field, name in named if name}
        return replace(problem, **screened, unknown=tuple(sorted(self._pairs(problem.unknown))))

    def origin(self, origin: Origin) -> Origin:
        if not origin.api and not origin.algorithm:
            return origin
        return replace(
            origin, api=origin.api and self.text(origin.api), algorithm=self._pairs(origin.algorithm)
        )

    def _pairs(self, pairs: Pairs) -> Pairs:
        """The value of an unknown name goes with it, even a number."""
        return tuple(
            (name, self.text(value))
            if is_known(name)
            else ("unrecognised", self._withhold(f"{name}={value}"))
            for name, value in pairs
        )

    def _withhold(self, text: str) -> str:
        self.withheld[name := stand_in(text)] = text
        return name
