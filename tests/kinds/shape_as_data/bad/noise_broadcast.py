import torch


def noise_like(x):
    return torch.Tensor(tuple(x.shape)).normal_()  # blamed by run
    #> return torch.empty(tuple(x.shape)).normal_()


print(torch.ones(3, 2) + noise_like(torch.ones(3, 2)))
