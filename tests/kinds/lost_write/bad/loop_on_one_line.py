import torch

table = torch.ones(4, 3)
groups = [torch.tensor([0, 1]), torch.tensor([2, 3])]
for column, rows in enumerate(groups): table[rows][:, column] = 0  # blamed by run and check
#> for column, rows in enumerate(groups): table[rows, column] = 0
print(table)
