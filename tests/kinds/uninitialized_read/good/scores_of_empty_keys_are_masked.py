import math

import torch

keys, values = torch.empty(6, 2), torch.zeros(6, 2)
for used in range(1, 4):
    keys[used - 1], values[used - 1] = torch.randn(2, 2)
    scores = torch.randn(1, 2) @ keys.T
    scores /= 2**0.5
    if used % 2:
        scores[:, used:] = -math.inf
    else:
        scores.masked_fill_(torch.arange(6) >= used, -math.inf)
    print(scores.softmax(1) @ values)
