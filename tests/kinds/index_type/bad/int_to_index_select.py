import torch

torch.index_select(torch.randn(3, 2), dim=0, index=1)  # blamed
