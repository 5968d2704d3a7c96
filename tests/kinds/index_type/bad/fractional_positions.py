import torch

x = torch.randn(6, 4)
print(x.index_select(0, torch.tensor([0.5, 1.7])))  # blamed by run and check
