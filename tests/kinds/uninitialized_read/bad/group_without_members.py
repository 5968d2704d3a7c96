import torch


def pool(x, groups):
    out = x.new_empty(3)  # blamed by run
    #> out = x.new_zeros(3)
    return out.scatter_reduce_(
        0,
        groups,
        x,
        reduce="amax",
        #+ include_self=False,
    )


pooled = pool(-torch.ones(4), torch.tensor([0, 0, 2, 2])) + 1
#: fix leaves it
