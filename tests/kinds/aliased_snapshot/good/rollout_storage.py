import numpy as np
import torch

observations, state = torch.zeros(6, 2), torch.zeros(2)
kept, arrays = [], []
for step in range(5):
    state += 1
    observations[step + 1].copy_(state)
    kept.append(state.clone())
    arrays.append(state.numpy().copy())
    arrays.append(state.double().numpy())
observations[0].copy_(observations[-1])
print(torch.stack(kept), np.stack(arrays), observations[1:] - observations[:-1])
