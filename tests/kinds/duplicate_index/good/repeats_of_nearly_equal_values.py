import torch

ids = torch.tensor([0, 2, 2])
table = torch.zeros(3)
table[ids] = torch.tensor([1.0, 0.3, 0.1]) * torch.tensor([1.0, 1.0, 3.0000002])
print(table)
