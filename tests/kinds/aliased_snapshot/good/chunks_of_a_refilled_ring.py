import collections

import torch

ring, total = torch.zeros(4, 2), 0
recent = collections.deque(maxlen=4)
for step in range(14):
    ring[step % 4] = step
    recent.append(ring[step % 4])
    total += torch.stack(list(recent)).sum()
print(total)
