"""Training GPT-2 medium, with its vocabulary of 50,257."""

import models
import steps
import torch
from torch import nn
from torch.nn import functional


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x.pow(3))))


models.on_gpu()
blocks = (models.Block(1024, 16, gelu, causal=True) for _ in range(24))
model = nn.Sequential(
    nn.Embedding(50257, 1024), *blocks, nn.LayerNorm(1024), nn.Linear(1024, 50257, bias=False)
)
tokens = torch.randint(50257, (8, 1025))
torch.set_default_device(None)


def loss():
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1).float(), tokens[:, 1:].flatten())


steps.measure(models.training(loss, model.parameters()), torch.cuda.synchronize)
