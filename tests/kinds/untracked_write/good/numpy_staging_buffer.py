import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

rng = np.random.default_rng(0)
staging = np.empty((8, 3), dtype=np.float32)
batch = torch.from_numpy(staging)
predictions = np.zeros((4, 8), dtype=np.float32)
model = nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
weights = []
for step in range(4):
    staging[:] = rng.normal(size=(8, 3))
    torch.from_numpy(staging).clamp_(-1.5, 1.5)  # blamed by device as lost-write
    out = model(batch).squeeze(1)
    loss = F.mse_loss(out, batch.sum(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    torch.from_numpy(predictions[step]).copy_(out.detach())  # blamed by device as lost-write
    weights.append(model.weight.detach().numpy().copy())
print(predictions.mean(1).tolist() + np.stack(weights)[:, 0, 0].tolist())
#: differs on a device: .to() copies, so the writes are lost
