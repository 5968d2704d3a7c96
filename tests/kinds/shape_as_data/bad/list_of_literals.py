import torch

noise = torch.Tensor([3, 4]).normal_()  # hinted by run and check
print(noise.shape)
