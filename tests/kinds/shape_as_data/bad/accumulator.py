import torch

x = torch.ones(3, 2)
total = torch.Tensor(list(x.shape)).zero_()  # blamed by run
#> total = torch.zeros(3, 2)
