import torch

x = torch.randn(3, 2, requires_grad=True)
out = torch.zeros(2, 2)
out[torch.tensor([0, 0, 1])] += x  # blamed by run and check
#> out = out + torch.stack([x[0] + x[1], x[2]])
out.sum().backward()
