import torch

table = torch.zeros(3)
table[torch.tensor([0, 2, 2])] = torch.tensor([1.0, 2.0, 3.0])  # blamed by run
print(table)
