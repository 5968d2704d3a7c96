import torch


def update(average, value):
    average.mul(0.9).add_(value, alpha=0.1)  # blamed by run
    #> average.mul_(0.9).add_(value, alpha=0.1)
    return average * 2


state = torch.zeros(1)
update(state, torch.ones(1))
print(state)
