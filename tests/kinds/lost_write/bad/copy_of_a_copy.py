import torch

table, rows, first = torch.ones(4, 3), torch.tensor([1, 2, 3]), torch.tensor([0])
table[rows][first].zero_()  # blamed by check
print(table)
