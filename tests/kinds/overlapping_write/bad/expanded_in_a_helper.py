import torch

START = torch.zeros(1, 3)


def initial_state(batch):
    return START.expand(batch, 3)
    #> return START.repeat(batch, 1)


offsets = START.expand(2, 3)
state = initial_state(4)
state[0] = 1.0  # blamed by run and check
print(state, offsets)
