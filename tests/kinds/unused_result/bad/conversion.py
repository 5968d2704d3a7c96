import torch

x = torch.arange(4)
x.to(torch.float32)  # blamed
print(x // 2)
