import torch

result = torch.take_along_dim(torch.ones(2, 2), torch.zeros(2, 1), 1)  # blamed by run
#> result = torch.take_along_dim(torch.ones(2, 2), torch.tensor([[0], [0]]), 1)
print(result)
