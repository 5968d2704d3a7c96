import torch

x = torch.arange(12.0).view(3, 4)
best = [row.argmax() for row in torch.eye(3)[:2]]
print(x.index_select(0, best))  # blamed by run and check
#> print(x.index_select(0, torch.stack(best)))
