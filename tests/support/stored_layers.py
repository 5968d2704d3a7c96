"""The layers whose state dicts are in tests/data/v1/layers.pt."""

import torch

from torchsan import nn


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(()))

    def forward(self, x, w):
        return self.scale * (x - w).abs()


def layers(index=(0, 0), mask=(True, True, False)):
    """Each layer with the shape of its input. The defaults differ from the stored indices, so loading must work."""
    return {
        "IndexSelect": (nn.IndexSelect(1, list(index)), (2, 3)),
        "IndexSelect of a mask": (nn.IndexSelect(1, list(mask)), (2, 3)),
        "IndexSelect of a slice": (nn.IndexSelect(1, slice(1, None)), (2, 3)),
        "KernelConv1d": (nn.KernelConv1d(2, 2, 3, kernel_fn=torch.add, reduce="max"), (1, 2, 5)),
        "KernelConv2d": (nn.KernelConv2d(2, 4, (2, 3), groups=2, kernel_fn=Scaled()), (1, 2, 3, 4)),
        "KernelConv3d": (nn.KernelConv3d(1, 2, 2, bias=False), (1, 1, 2, 3, 3)),
    }
