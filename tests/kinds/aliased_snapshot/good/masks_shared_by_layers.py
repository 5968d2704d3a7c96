import torch

mask, layers = torch.ones(3), []
for depth in range(6):
    layers.append({"depth": depth, "mask": mask})
for step in range(4):
    mask[step % 3] = 0
    print(torch.stack([layer["mask"] for layer in layers]).sum())
