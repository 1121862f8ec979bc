"""The families beside cuBLASLt's own, in the order in which their suggestions are tried."""

from pathlib import Path

from hotshape.backends.cuda.binaries import ARGUMENTS
from hotshape.backends.cuda.families.direct import DirectFamily
from hotshape.backends.cuda.families.family import GemmFamily
from hotshape.backends.cuda.families.repacked import RepackedFamily
from hotshape.backends.cuda.families.staged import StagedFamily
from hotshape.backends.cuda.families.streamed import StreamedFamily
from hotshape.task import digest

GENERATED: tuple[type[GemmFamily], ...] = (RepackedFamily, DirectFamily, StreamedFamily, StagedFamily)


def source_digest() -> str:
    """A change to any kernel retires the old timings."""
    return digest([path.read_text() for path in (ARGUMENTS, *sorted(Path(__file__).parent.glob("*.cu*")))])
