import numpy as np
import torch


def store(slot, values):
    slot.copy_(values)


steps, workers = 4, 3
rewards = torch.zeros(steps, workers)
values = torch.zeros(steps, workers)
alive = np.array([True, True, True])
for t in range(steps):
    active = np.flatnonzero(alive)
    store(values[t], torch.rand(workers))
    store(rewards[t, active], torch.rand(len(active)))  # blamed by run and check
    #> rewards[t, active] = torch.rand(len(active))
    if t == 1:
        alive[1] = False
advantage = rewards - values
print(advantage.sum(0).tolist())
