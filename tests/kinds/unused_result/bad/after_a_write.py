import torch

x = torch.rand(4)
x.sub(0.5)  # blamed
x.div_(0.25)
print(x)
