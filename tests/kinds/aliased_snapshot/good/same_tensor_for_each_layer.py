import torch

state = torch.zeros(2)
for _ in range(5):
    state += 1
    layers = []
    for _ in range(4):
        layers.append(state)
    print(torch.stack(layers).sum(), torch.stack([state for _ in range(3)]).sum())
