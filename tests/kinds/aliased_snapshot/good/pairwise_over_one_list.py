import torch

vectors = [torch.randn(3) for _ in range(3)]
for _ in range(3):
    for each in vectors:
        each.mul_(0.9)
    kept = [each.detach() for each in vectors]
    print([[(a - b).norm().item() for a in kept] for b in vectors])
