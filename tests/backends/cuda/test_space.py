"""Listing cuBLASLt's space, whose full product would take seconds to check."""

import numpy as np

from hotshape.backends.cuda.gemm import prior
from hotshape.backends.cuda.gemm.algorithm import CLUSTERS, TILES, Algorithm
from hotshape.backends.cuda.gemm.cublaslt import Capabilities
from hotshape.backends.cuda.gemm.space import library_space
from hotshape.records.problem import Problem


class Library:
    """Algorithm 66 needs a cluster of up to four blocks; 67 has many custom options and no cluster."""

    checks = 0

    def algorithm_ids(self):
        return [66, 67]

    def capabilities(self, algorithm_id):
        return Capabilities(list(TILES)[1:], [35], False, 0, 1, 8 if algorithm_id == 66 else 120, 16)

    def workspace_needs(self, rows):
        self.checks += len(rows)
        row = Algorithm(*rows.T)
        blocks = np.array([np.prod(CLUSTERS.get(number, 0)) for number in range(max(CLUSTERS) + 1)])[
            row.cluster
        ]
        hopper = (row.tile % 2 == 0) & (row.custom < 4) & (blocks >= 1) & (blocks <= 4)
        return np.where(np.where(row.id == 66, hopper, row.tile == 20), 0, -1)


def test_the_usual_kernels_are_all_listed_after_few_checks():
    library = Library()
    space = library_space(library, Problem.of(512, 64, 512, "bf16"), 132, 2**25, 2, prior.promise)
    positions = np.frombuffer(space.listed, "<u2").reshape(-1, len(space.names))
    columns = {p.name: np.array(p.values)[positions[:, at]] for at, p in enumerate(space.parameters)}
    small_clusters = sum(1 <= m * n <= 4 for m, n in CLUSTERS.values())
    assert (columns["id"] == 66).sum() == (len(TILES) - 1) // 2 * 4 * small_clusters
    assert set(columns["custom"][columns["id"] == 67]) > set(range(8))
    assert len(np.unique(positions, axis=0)) == len(positions)
    assert library.checks < 30_000


def test_the_tiles_of_cublas_13_11_have_the_numbers_of_its_header():
    logged = [{"algoId": "66", "tile": f"MATMUL_TILE_{tile}"} for tile in ("512x1024", "4x1", "256x1")]
    assert [Algorithm.from_log(words).tile for words in logged] == [634, 635, 645]
