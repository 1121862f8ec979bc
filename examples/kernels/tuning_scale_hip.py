"""A host template, through hipcc: hotshape kernel tune examples/kernels/tuning_scale_hip.py --budget 1m"""

from hotshape import Case, Kernel

PRELUDE = """#include <hip/hip_runtime.h>
template <int Items, class T> __global__ void scale(T *x, T factor, int n) {
    for (int i = 0, at = blockIdx.x * blockDim.x * Items + threadIdx.x; i < Items; i++, at += blockDim.x)
        if (at < n) x[at] *= factor;
}
"""
TEMPLATE = """
extern "C" int run(void *scratch, size_t *scratch_bytes, {{ T }} *x, {{ T }} a, int n, hipStream_t on) {
    if (scratch) scale<{{ items }}><<<(n - 1) / {{ threads * items }} + 1, {{ threads }}, 0, on>>>(x, a, n);
    return hipGetLastError();
}
"""


def arguments(case, rng):
    x = rng.random(case.sizes["bytes"] // case.dtype("T").itemsize, case.dtype("T"))
    return {"x": x, "a": x.dtype.type(3), "n": x.size}


kernel = Kernel(
    language="hipcc", prelude=PRELUDE, template=TEMPLATE, function="run",
    parameters={"threads": [128, 256, 512], "items": [1, 2, 4, 8]}, default={"threads": 256, "items": 1},
    cases=[Case(types={"T": "float"}, sizes={"bytes": 2**26})],
    arguments=arguments, reference=lambda x, a, n: {"x": a * x},
)  # fmt: skip
