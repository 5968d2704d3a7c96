import torch

state, path = torch.zeros(2), []
for _ in range(3):
    state += 1
    path.append(state)  # blamed
print(torch.stack(path))
