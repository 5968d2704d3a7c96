import torch

base = torch.zeros(3)
print(base.expand(2, 3).sum())
rows, _ = torch.broadcast_tensors(base, torch.ones(4, 3))
rows[0, 1] = 1.0  # blamed by run
#> rows = rows.clone(); rows[0, 1] = 1.0
print(rows)
