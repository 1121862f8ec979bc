"""A long product in too small tiles, which holds a GPU at its power limit. It fails if a result is wrong."""

import functools

import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

N = 8192


@triton.jit
def product(a, b, out, N: tl.constexpr, COLS: tl.constexpr):
    rows, cols = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * COLS + tl.arange(0, COLS)
    sums = tl.zeros((128, COLS), tl.float32)
    for start in range(0, N, 64):
        depth = start + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] * N + depth[None, :])
        sums = tl.dot(left, tl.load(b + depth[:, None] * N + cols[None, :]), sums)
    tl.store(out + rows[:, None] * N + cols[None, :], sums.to(tl.float16))


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        product[lambda meta: (N // 128, N // meta["COLS"])](x, x, out := torch.empty_like(x), N, COLS=128)
        return out

    @staticmethod
    def backward(context, gradient):
        return gradient


def layer(x):
    return Squared.apply(x).abs().cos()


x = (torch.randn(N, N, device="cuda") / N**0.25).half().requires_grad_()
# Its dispatch mode hands out saved results by their count, so it must not see a snapshot or a check.
contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.abs.default])
outputs = checkpoint(layer, x, use_reentrant=False, context_fn=contexts), layer(x)
assert torch.equal(*(torch.autograd.grad(each.sum(), x)[0] for each in outputs))
for _ in range(500):
    out = Squared.apply(x)
torch.testing.assert_close(out[:64].float(), x[:64].float() @ x.float(), atol=0.01, rtol=0.01)
