"""Decoder layers with fp8 weights and a scale for each row, at 16 tokens, as one CUDA graph."""

import models
import steps
import torch
from torch import nn


class Fp8Linear(nn.Module):
    def __init__(self, inputs, outputs, bias):
        super().__init__()
        self.weight = torch.randn(outputs, inputs).to(torch.float8_e4m3fn)
        self.scales = torch.full((1, outputs), inputs**-0.5, dtype=torch.float32)

    def forward(self, x):
        rows = x.flatten(0, 1)
        scales = rows.abs().amax(1, keepdim=True).float() / 448
        narrow = (rows / scales).to(torch.float8_e4m3fn)
        return torch._scaled_mm(narrow, self.weight.T, scales, self.scales, out_dtype=x.dtype).unflatten(
            0, x.shape[:2]
        )


models.on_gpu()
with torch.inference_mode():
    model = models.Decoder(
        models.Sizes(4096, 14336, 12, 32, 8, 32000), batch=16, cached=128, linear=Fp8Linear
    )
    tokens = torch.randint(32000, (16, 1))
    steps.measure(models.graphed(lambda: model(tokens)), torch.cuda.synchronize)
