import torch

weight = torch.ones(3, requires_grad=True)
loss = weight.square().sum()
loss.add(weight.abs().sum())  # blamed by run and check
#> loss = loss.add(weight.abs().sum())
loss.backward()
