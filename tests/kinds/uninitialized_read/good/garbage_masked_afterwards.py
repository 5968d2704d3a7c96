import torch

x, valid = torch.empty(4), torch.tensor([True, True, False, False])
x[:2] = 1.0
print(torch.where(valid, x * 2, 0.0).sum(), (x + 1)[:2].sum(), x.exp().masked_fill(~valid, 0.0).sum())
