"""Fine-tuning a 1B decoder with adapters of rank 16."""

import models
import steps
import torch
from torch import nn
from torch.nn import functional


class Adapted(nn.Linear):
    def __init__(self, inputs, outputs, bias):
        super().__init__(inputs, outputs, bias)
        self.adapter = nn.Sequential(nn.Linear(inputs, 16, bias=False), nn.Linear(16, outputs, bias=False))

    def forward(self, x):
        return super().forward(x) + 2 * self.adapter(x)


models.on_gpu()
model, tokens = models.Decoder(models.LLAMA_1B, linear=Adapted), torch.randint(128256, (8, 1025))
torch.set_default_device(None)
trained = [p for name, p in model.named_parameters() if p.requires_grad_("adapter" in name).requires_grad]


def loss():
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1).float(), tokens[:, 1:].flatten())


steps.measure(models.training(loss, trained), torch.cuda.synchronize)
