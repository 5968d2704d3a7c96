import torch

actions = torch.rand(3)
noise = actions.normal_()  # hinted by run
print(noise.sum().item(), actions.sum().item())
