import torch

out = torch.Tensor((2, 2))  # blamed
torch.mm(torch.ones(2, 2), torch.ones(2, 2), out=out)
