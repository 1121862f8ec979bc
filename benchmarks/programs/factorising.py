"""A non-negative factorisation of rank 50 in CuPy, in f32."""

import cupy as np
import steps

random = np.random.default_rng(0)
data, left, right = (random.random(shape, np.float32) for shape in ((30011, 10007), (30011, 50), (50, 10007)))


def step():
    right[...] *= (left.T @ data) / (left.T @ left @ right + 1e-9)
    left[...] *= (data @ right.T) / (left @ (right @ right.T) + 1e-9)


steps.measure(step, np.cuda.Device().synchronize)
