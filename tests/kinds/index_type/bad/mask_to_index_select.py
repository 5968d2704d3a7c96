import torch

x = torch.randn(3)
x.index_select(0, x > 0)  # blamed
