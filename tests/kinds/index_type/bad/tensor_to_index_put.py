import torch

result = torch.zeros(3).index_put_(torch.tensor([0, 1]), torch.ones(2))  # blamed by run
#> result = torch.zeros(3).index_put_((torch.tensor([0, 1]),), torch.ones(2))
print(result)
