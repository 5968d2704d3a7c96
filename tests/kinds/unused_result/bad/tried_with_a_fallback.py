import torch


def update(keys, at, new):
    try:
        keys.index_copy(0, at, new)  # blamed by run and check
        #> keys.index_copy_(0, at, new)
    except NotImplementedError:
        keys[at] = new


cache = torch.zeros(3)
update(cache, torch.tensor([1]), torch.ones(1))
print(cache)
