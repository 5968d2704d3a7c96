#: exhaustive
import torch


def clips():
    stored = [torch.zeros(5000) for _ in range(8)]
    yield from stored


crops = []
for clip in clips():
    crops.append(clip[:10])
del clip
