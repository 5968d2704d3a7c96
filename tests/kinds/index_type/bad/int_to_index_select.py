import torch

result = torch.index_select(torch.randn(3, 2), dim=0, index=1)  # blamed by run
#> result = torch.index_select(torch.randn(3, 2), dim=0, index=torch.tensor([1]))
print(result)
