"""A 1.5B decoder at batch 1, as one CUDA graph."""

import models
import steps
import torch

models.on_gpu()
with torch.inference_mode():
    model, token = models.Decoder(models.QWEN_1_5B, cached=256), torch.zeros(1, 1, dtype=torch.long)
    steps.measure(models.graphed(lambda: token.copy_(model(token).argmax(-1))), torch.cuda.synchronize)
