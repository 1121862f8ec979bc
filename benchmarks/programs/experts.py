"""A mixture of 128 experts, reading a prompt."""

import models
import steps
import torch
from torch import nn
from torch.nn import functional

EXPERTS, CHOSEN = 128, 8


class Experts(nn.Module):
    def __init__(self, sizes, linear):
        super().__init__()
        self.router = linear(sizes.width, EXPERTS, bias=False)
        self.up = torch.randn(EXPERTS, 2 * sizes.hidden, sizes.width) / 50
        self.down = torch.randn(EXPERTS, sizes.width, sizes.hidden) / 50
        self.numbers = torch.arange(EXPERTS)

    def forward(self, x):
        rows = x.flatten(0, 1)
        weights, chosen = self.router(rows).softmax(-1).topk(CHOSEN)
        experts, order = chosen.flatten().sort()
        ends = torch.searchsorted(experts, self.numbers, right=True, out_int32=True)
        gate, value = torch._grouped_mm(rows[order // CHOSEN], self.up.mT, ends).chunk(2, dim=-1)
        outputs = torch._grouped_mm(functional.silu(gate) * value, self.down.mT, ends)
        weighted = outputs[order.argsort()] * weights.reshape(-1, 1)
        return weighted.unflatten(0, (-1, CHOSEN)).sum(1).view_as(x)


models.on_gpu()
with torch.inference_mode():
    model = models.Decoder(models.Sizes(2048, 768, 6, 16, 4, 151936), feed_forward=Experts)
    tokens = torch.randint(151936, (2, 4096))
    torch.set_default_device(None)
    steps.measure(lambda: model(tokens, last_only=True), torch.cuda.synchronize)
