"""C on the processor: hotshape kernel tune --example --budget 20s"""

import numpy as np

from hotshape import Case, Kernel

SOURCE = """
void transpose(const T *in, T *out, int n) {
    for (int top = 0; top < n; top += ROWS)
        for (int left = 0; left < n; left += COLUMNS)
            for (int i = top; i < top + ROWS && i < n; i++)
                for (int j = left; j < left + COLUMNS && j < n; j++) out[j * n + i] = in[i * n + j];
}
"""


def arguments(case, rng):
    n = case.sizes["n"]
    matrix = rng.standard_normal((n, n)).astype(case.dtype("T"))
    return {"matrix": matrix, "out": np.zeros_like(matrix), "n": n}


kernel = Kernel(
    language="c", source=SOURCE, function="transpose",
    parameters={"ROWS": [1, 4, 16, 64, 256], "COLUMNS": [4, 8, 16, 64, 256]},
    restrictions=["ROWS * COLUMNS <= 4096"], default={"ROWS": 1, "COLUMNS": 256},
    cases=[Case(types={"T": "float"}, sizes={"n": 512}), Case(types={"T": "double"}, sizes={"n": 512})],
    arguments=arguments, reference=lambda matrix, **_: {"out": matrix.T},
)  # fmt: skip
