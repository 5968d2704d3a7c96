import torch

x = torch.randn(6, 4)
for each in [x]:
    each.mul(3)  # blamed by run
    #> each.mul_(3)
print(x.sum())
