import torch

total = torch.Tensor((3, 4))  # blamed by run
total = total + torch.ones(3, 4)
print(total)
