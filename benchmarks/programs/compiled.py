"""A 1B decoder at batch 8, under torch.compile with CUDA graphs."""

import models
import steps
import torch

models.on_gpu()
model, tokens = models.Decoder(models.LLAMA_1B, batch=8, cached=512), torch.zeros(8, 1, dtype=torch.long)
torch.set_default_device(None)
compiled = torch.compile(model, mode="reduce-overhead")
with torch.no_grad():
    steps.measure(lambda: tokens.copy_(compiled(tokens).argmax(-1)), torch.cuda.synchronize)
