import torch

x = torch.zeros(4, 4)
rows, columns = [0, 2], [1, 3]
x[rows][:, columns] = 1.0  # blamed
print(x)
