import torch

result = torch.index_select(torch.zeros(3, 3), dim=1, index=[0, 2])  # blamed by run and check
#> result = torch.index_select(torch.zeros(3, 3), dim=1, index=torch.tensor([0, 2]))
print(result)
#: raises: index_select
