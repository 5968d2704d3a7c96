import torch

batch, width = 4, 3
noise = torch.Tensor([batch, width]).normal_()  # blamed
print(noise.shape)
