import torch

x = torch.zeros(4, 4)
rows, columns = [0, 2], [1, 3]
x[rows][:, columns] = 1.0  # blamed by run and check
#> x[0::2, 1::2] = 1.0
print(x)
