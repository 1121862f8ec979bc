"""Training ResNet-50 at batch 128."""

import models
import steps
import torch
from torch import nn
from torch.nn import functional


def convolution(inputs, outputs, size, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU(), convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )
        self.skip = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return functional.relu(self.path(x) + self.skip(x))


models.on_gpu()
layers, channels = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
    for block in range(count):
        layers.append(Bottleneck(channels, width, 2 if width > 64 and not block else 1))
        channels = 4 * width
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
model.to(memory_format=torch.channels_last)
images, labels = (
    torch.randn(128, 3, 224, 224).to(memory_format=torch.channels_last),
    torch.randint(1000, (128,)),
)
torch.set_default_device(None)
step = models.training(lambda: functional.cross_entropy(model(images), labels), model.parameters())
steps.measure(step, torch.cuda.synchronize)
