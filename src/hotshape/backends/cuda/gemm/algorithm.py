"""A cuBLASLt algorithm: the numbers of its nine attributes, and the sizes that those numbers stand for."""

from collections.abc import Mapping
from typing import NamedTuple

from hotshape.records.space import Candidate

FAMILY = "cublaslt"
USUAL_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends on Hopper, and the classic API takes by itself

NO_REDUCTION, IN_PLACE, IN_COMPUTE_TYPE, IN_OUTPUT_TYPE = 0, 1, 2, 4
ALL_REDUCTIONS = IN_PLACE | IN_COMPUTE_TYPE | IN_OUTPUT_TYPE
_REDUCTIONS = {
    "NONE": NO_REDUCTION,
    "INPLACE": IN_PLACE,
    "COMPUTE_TYPE": IN_COMPUTE_TYPE,
    "OUTPUT_TYPE": IN_OUTPUT_TYPE,
}
_INNER_SHAPES = {"UNDEFINED": 0, "MMA884": 1, "MMA1684": 2, "MMA1688": 3, "MMA16816": 4}


def _pairs(text: str) -> list[tuple[int, int]]:
    return [(int(word.partition("x")[0]), int(word.partition("x")[2])) for word in text.split()]


def _tiles() -> list[tuple[int, int]]:
    """The header lists 35 early tiles, then every tile that fits Hopper's registers in two sweeps."""
    early = _pairs(
        "0x0 8x8 8x16 16x8 8x32 16x16 32x8 8x64 16x32 32x16 64x8 32x32 32x64 64x32 32x128 64x64 128x32 "
        "64x128 128x64 64x256 128x128 256x64 64x512 128x256 256x128 512x64 64x96 96x64 96x128 128x160 "
        "160x128 192x128 128x192 128x96 32x256 256x32"
    )
    fine, coarse = range(8, 769, 8), range(64, 769, 64)
    first = [(m, n) for m in fine for n in coarse if m * n <= 49152]
    second = [(m, n) for m in coarse for n in fine if m * n <= 65536]
    late = _pairs("256x512 256x1024 512x512 512x1024 4x1 8x1 16x1 24x1 32x1 40x1 48x1 64x1 128x1 192x1 256x1")
    return list(dict.fromkeys([*early, *first, *second, *late]))


# By number. Zeros mean undefined or automatic.
TILES = dict(enumerate(_tiles()))  # (m, n)
STAGES = {  # (depth along k, count)
    0: (0, 0),
    **dict(enumerate(((depth, count) for depth in (16, 32, 64, 128) for count in range(1, 7)), start=1)),
    **dict(enumerate(_pairs("32x10 8x4 16x10 8x5"), start=25)),
    **dict(enumerate(_pairs("8x3 8x0 16x0 32x0 64x0 128x0 256x0 768x0"), start=31)),
}
_CLUSTER_SHAPES = _pairs(
    "1x1 2x1 4x1 1x2 2x2 4x2 1x4 2x4 4x4 8x1 1x8 8x2 2x8 16x1 1x16 3x1 5x1 6x1 7x1 9x1 10x1 11x1 12x1 "
    "13x1 14x1 15x1 3x2 5x2 6x2 7x2 1x3 2x3 3x3 4x3 5x3 3x4 1x5 2x5 3x5 1x6 2x6 1x7 2x7 1x9 1x10 1x11 "
    "1x12 1x13 1x14 1x15"
)
CLUSTERS = {0: (0, 0), **dict(enumerate(_CLUSTER_SHAPES, start=2))}  # (m, n)


def _numbers(table: Mapping[int, tuple[int, int]]) -> dict[tuple[int, int], int]:
    return {sizes: number for number, sizes in table.items()}


_TILE_NUMBERS, _STAGES_NUMBERS, _CLUSTER_NUMBERS = _numbers(TILES), _numbers(STAGES), _numbers(CLUSTERS)


class Algorithm(NamedTuple):
    """In the order of cublasLtMatmulAlgoConfigAttributes_t."""

    id: int
    tile: int = 0
    split_k: int = 1
    reduction: int = NO_REDUCTION
    swizzle: int = 0
    custom: int = 0
    stages: int = 0
    inner_shape: int = 0
    cluster: int = 0

    @classmethod
    def from_log(cls, words: Mapping[str, str]) -> "Algorithm | None":
        """From the `algo=[…]` of a log line; None if it says anything that the attributes cannot."""
        rest = dict(words)

        def sizes(key: str, prefix: str) -> tuple[int, int]:
            parts = rest.pop(key, "0x0").removeprefix(prefix).replace("AUTO", "0").split("x")
            return int(parts[0]), int(parts[1] if len(parts) > 1 else 0)

        try:
            algorithm = cls(
                id=int(rest.pop("algoId")),
                tile=_TILE_NUMBERS[sizes("tile", "MATMUL_TILE_")],
                split_k=int(rest.pop("numSplitsK", 1)),
                reduction=_REDUCTIONS[rest.pop("reductionScheme", "NONE").removeprefix("REDUCTION_SCHEME_")],
                swizzle=int(rest.pop("ctaSwizzling", 0)),
                custom=int(rest.pop("customOption", 0)),
                stages=_STAGES_NUMBERS[sizes("stages", "MATMUL_STAGES_")],
                inner_shape=_INNER_SHAPES[
                    rest.pop("innerShape", "UNDEFINED").removeprefix("MATMUL_INNER_SHAPE_")
                ],
                cluster=_CLUSTER_NUMBERS[sizes("clusterShape", "CLUSTER_SHAPE_")],
            )
        except (KeyError, ValueError):
            return None
        return None if rest else algorithm

    def log_words(self) -> tuple[tuple[str, str], ...]:
        """The inverse of `from_log`; empty for numbers that these tables lack."""
        try:
            words = {
                "algoId": self.id,
                "clusterShape": "CLUSTER_SHAPE_{}x{}".format(*CLUSTERS[self.cluster]),
                "ctaSwizzling": self.swizzle,
                "customOption": self.custom,
                "innerShape": list(_INNER_SHAPES)[self.inner_shape],
                "numSplitsK": self.split_k or 1,
                "reductionScheme": {number: word for word, number in _REDUCTIONS.items()}[self.reduction],
                "stages": "MATMUL_STAGES_{}x{}".format(*STAGES[self.stages]),
                "tile": "MATMUL_TILE_{}x{}".format(*TILES[self.tile]),
            }
        except LookupError:
            return ()
        return tuple((name, str(word)) for name, word in words.items())

    @classmethod
    def from_candidate(cls, candidate: Candidate) -> "Algorithm":
        """Raises KeyError for a candidate that names no algorithm."""
        p = {name: int(value) for name, value in candidate.params}
        return cls(
            id=p["id"],
            tile=_number(_TILE_NUMBERS, p["tile_m"], p["tile_n"]),
            split_k=p["split_k"],
            reduction=p["reduction"],
            swizzle=p["swizzle"],
            custom=p["custom"],
            stages=_number(_STAGES_NUMBERS, p["tile_k"], p["stages"]),
            inner_shape=p["inner_shape"],
            cluster=_number(_CLUSTER_NUMBERS, p["cluster_m"], p["cluster_n"]),
        )

    @property
    def candidate(self) -> Candidate:
        """With sizes for the numbers, so that a search can tell which candidates are alike."""
        params = self._asdict()
        for attribute, (table, first, second) in SIZED_ATTRIBUTES.items():
            params[first], params[second] = sizes_of(table, params.pop(attribute))
        return Candidate.of(FAMILY, params)

    @property
    def rounds_partial_sums(self) -> bool:
        return self.split_k > 1 and self.reduction in (IN_PLACE, IN_OUTPUT_TYPE)


SIZED_ATTRIBUTES = {
    "tile": (TILES, "tile_m", "tile_n"),
    "stages": (STAGES, "tile_k", "stages"),
    "cluster": (CLUSTERS, "cluster_m", "cluster_n"),
}


def sizes_of(table: Mapping[int, tuple[int, int]], number: int) -> tuple[int, int]:
    """A number from a newer library than these tables is kept as (0, number)."""
    return table.get(number, (0, number))


def _number(numbers: Mapping[tuple[int, int], int], first: int, second: int) -> int:
    return second if first == 0 else numbers[first, second]
