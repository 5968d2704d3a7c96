import torch

x = torch.rand(4)
x.sub(0.5)  # blamed by run and check
#> x.sub_(0.5)
x.div_(0.25)
print(x)
