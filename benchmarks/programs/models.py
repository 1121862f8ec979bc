"""Transformers with random weights, written as model libraries write them: in many small operations."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Sizes(NamedTuple):
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int
    bias: bool = False


QWEN_1_5B = Sizes(1536, 8960, 28, 12, 2, 151936, bias=True)
LLAMA_1B = Sizes(2048, 8192, 16, 32, 8, 128256)


def on_gpu(dtype=torch.bfloat16):
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    torch.set_default_dtype(dtype)


def graphed(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotated(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


class Attention(nn.Module):
    """With `cached` tokens it decodes; without, it takes whole sequences."""

    def __init__(self, sizes, linear, batch, cached):
        super().__init__()
        self.head = head = sizes.width // sizes.heads
        self.query = linear(sizes.width, sizes.width, bias=sizes.bias)
        self.key, self.value = (
            linear(sizes.width, sizes.key_heads * head, bias=sizes.bias) for _ in range(2)
        )
        self.out = linear(sizes.width, sizes.width, bias=False)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(batch, sizes.key_heads, cached, head) if cached else None)

    def forward(self, x, cos, sin):
        q, k, v = (
            f(x).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        q, k = rotated(q, cos, sin), rotated(k, cos, sin)
        if decodes := self.keys is not None:
            keys, values = self.keys[: len(x)], self.values[: len(x)]
            keys[:, :, -1:], values[:, :, -1:] = k, v
            k, v = keys, values
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=not decodes, enable_gqa=True)
        return self.out(attended.transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self, sizes, linear):
        super().__init__()
        self.gate, self.up = (linear(sizes.width, sizes.hidden, bias=False) for _ in range(2))
        self.down = linear(sizes.hidden, sizes.width, bias=False)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Decoder(nn.Module):
    def __init__(self, sizes, batch=1, cached=0, linear=nn.Linear, feed_forward=Gated):
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(
            nn.ModuleList(
                (
                    Norm(sizes.width),
                    Attention(sizes, linear, batch, cached),
                    Norm(sizes.width),
                    feed_forward(sizes, linear),
                )
            )
            for _ in range(sizes.layers)
        )
        self.norm, self.head = Norm(sizes.width), nn.Linear(sizes.width, sizes.vocabulary, bias=False)
        self.register_buffer("angles", torch.rand(4096, sizes.width // sizes.heads))

    def forward(self, tokens, last_only=False):
        x, angles = self.embedding(tokens), self.angles[: tokens.shape[1]]
        cos, sin = angles.cos(), angles.sin()
        for first, attention, second, feed_forward in self.layers:
            x = x + attention(first(x), cos, sin)
            x = x + feed_forward(second(x))
        return self.head(self.norm(x[:, -1:] if last_only else x))


class Block(nn.Module):
    """As in GPT-2 and ViT."""

    def __init__(self, width, heads, activation, causal):
        super().__init__()
        self.heads, self.activation, self.causal = heads, activation, causal
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(self.activation(self.up(self.second(x))))


def training(loss, parameters):
    optimiser = torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step():
        loss().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step
