import torch

table = torch.ones(4, 2)
flat = table[[0, 3]].view(-1)
flat[1:3] = 0  # blamed by run and check
#+ table[[0, 3]] = flat.view(2, 2)
print(table)
