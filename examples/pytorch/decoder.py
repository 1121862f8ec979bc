"""One decoding step of a randomly initialised transformer in bf16, eagerly or as a CUDA graph."""

import steps
import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, KEY_HEADS, HIDDEN, VOCABULARY, CONTEXT = 3584, 28, 4, 18944, 32000, 256
HEAD = WIDTH // HEADS


class Layer(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.register_buffer("cache", torch.randn(2, tokens, KEY_HEADS, CONTEXT, HEAD))

    def forward(self, x):
        heads = self.qkv(functional.rms_norm(x, [WIDTH])).view(len(x), -1, 1, HEAD)
        query, *latest = heads.split([HEADS, KEY_HEADS, KEY_HEADS], dim=1)
        self.cache[:, :, :, -1:] = torch.stack(latest)
        attended = functional.scaled_dot_product_attention(query, *self.cache, enable_gqa=True)
        x = x + self.out(attended.reshape(len(x), WIDTH))
        gate, value = self.up(functional.rms_norm(x, [WIDTH])).chunk(2, dim=1)
        return x + self.down(functional.silu(gate) * value)


@torch.inference_mode()
def main():
    parser = steps.parser(__doc__)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--graphs", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    torch.set_default_dtype(torch.bfloat16)
    model = nn.Sequential(
        *(Layer(arguments.tokens) for _ in range(8)), nn.Linear(WIDTH, VOCABULARY, bias=False)
    )
    x = torch.randn(arguments.tokens, WIDTH)
    if not arguments.graphs:
        return steps.measure(lambda: model(x), arguments)
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(x)
    return steps.measure(lambda: graph.replay() or logits, arguments)


if __name__ == "__main__":
    main()
