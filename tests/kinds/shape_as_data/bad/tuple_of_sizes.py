import torch

w = torch.Tensor((3, 4)).normal_()  # blamed by run and check
#> w = torch.empty((3, 4)).normal_()
print(w.shape == (2,))
