"""ViT-B at batch 128, classifying."""

import models
import steps
import torch
from torch import nn

models.on_gpu(torch.float16)
patches, first = nn.Conv2d(3, 768, 16, 16), torch.randn(128, 1, 768)
blocks = nn.Sequential(
    *(models.Block(768, 12, nn.GELU(), causal=False) for _ in range(12)), nn.LayerNorm(768)
)
head, images = nn.Linear(768, 1000), torch.randn(128, 3, 224, 224)
torch.set_default_device(None)


@torch.inference_mode()
def step():
    return head(blocks(torch.cat((first, patches(images).flatten(2).mT), dim=1))[:, 0])


steps.measure(step, torch.cuda.synchronize)
