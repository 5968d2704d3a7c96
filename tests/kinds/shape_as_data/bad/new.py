import torch

x = torch.ones(2, 3)
noise = x.new((2, 3)).normal_()  # blamed
