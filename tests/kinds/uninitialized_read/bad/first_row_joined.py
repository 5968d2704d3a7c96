import torch

rows = torch.empty(1, 3)  # blamed
for _ in range(2):
    rows = torch.cat([rows, torch.ones(1, 3)])
rows.sum()
