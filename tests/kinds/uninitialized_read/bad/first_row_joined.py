import torch

rows = torch.empty(1, 3)  # blamed by run
#> rows = torch.empty(0, 3)
for _ in range(2):
    rows = torch.cat([rows, torch.ones(1, 3)])
results = []
results.append(rows.sum())
#: fix leaves it
