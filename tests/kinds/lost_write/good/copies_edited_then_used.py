import torch


def shifted(x):
    return x.clone().add_(1.0)


def knock_out(x, position):
    flat = x.t().reshape(-1)
    flat[position] = 0.0
    return flat


state = torch.randn(5, 3)
ids = torch.tensor([0, 3])
picked = state[ids]
picked.mul_(0.5)
picked[:, 0] = 1.0
state[ids] = picked
state[ids + 1] = state[ids + 1].uniform_(-1, 1)
wide = state.double()
wide.add_(1e-3)
state.copy_(wide)
top = state[state > 0].sqrt_().max().item()
listed = state[ids].clamp_(min=0).flatten().tolist()
array = state.t().contiguous().mul_(2.0).numpy()
print([top, float(array.sum()), knock_out(shifted(state), 2).sum().item(), *listed])
