import torch

assert torch.Tensor(torch.zeros(3, 4).shape).zero_().shape == (3, 4)
assert torch.Tensor([1]).uniform_().shape == (1,)
assert torch.Tensor((3, 4)).sum() == 7
