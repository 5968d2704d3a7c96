import torch

x = torch.ones(2, 3)
total = torch.Tensor(x.shape)  # blamed
for _ in range(2):
    total = total + x
total.sum().item()
