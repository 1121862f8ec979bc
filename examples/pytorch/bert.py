"""A training step of a randomly initialised BERT in f16, eagerly or under torch.compile."""

import steps
import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY, SEQUENCES, LENGTH, LAYERS = 768, 12, 30522, 32, 128, 4
LOSS_SCALE = 1024.0


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x):
        heads = self.qkv(x).view(SEQUENCES, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(x.shape)
        x = self.first_norm(x + self.out(attended))
        return self.second_norm(x + self.mlp(x))


def main():
    parser = steps.parser(__doc__)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    layers = [
        nn.Embedding(VOCABULARY, WIDTH),
        *(Layer() for _ in range(LAYERS)),
        nn.Linear(WIDTH, VOCABULARY),
    ]
    model = nn.Sequential(*layers).cuda().half()
    forward = torch.compile(model) if arguments.compile else model
    words = torch.randint(VOCABULARY, (SEQUENCES, LENGTH), device="cuda")
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3 / LOSS_SCALE)

    def step():
        optimiser.zero_grad()
        (functional.cross_entropy(forward(words).flatten(0, 1), words.flatten()) * LOSS_SCALE).backward()
        optimiser.step()
        return model[1].qkv.weight.grad  # it has passed through every GEMM before it

    steps.measure(step, arguments)


if __name__ == "__main__":
    main()
