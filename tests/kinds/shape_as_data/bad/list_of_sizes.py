import torch

batch, width = 4, 3
noise = torch.Tensor([batch, width]).normal_()  # blamed by run and check
#> noise = torch.empty([batch, width]).normal_()
print(noise.shape)
