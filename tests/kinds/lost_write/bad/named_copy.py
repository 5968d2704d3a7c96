import torch

x = torch.randn(6, 4)
rows = x[x[:, 0] > 0]
rows *= 0  # blamed by run and check
#+ x[x[:, 0] > 0] = rows
print(x)
