import functools

import torch


@functools.cache
def causal_mask(length):
    return torch.ones(length, length).tril()


def visible(length, valid):
    mask = causal_mask(length)
    #> mask = causal_mask(length).clone()
    mask[:, valid:] = 0  # blamed by run
    return mask.sum().item()


print(visible(3, 1), visible(3, 3))
