import numpy as np
import torch

buffer, rows, prefixes = torch.zeros(6, 2), [], []
for step in range(6):
    buffer[step] = step
    rows.append(buffer[step])
    prefixes.append(buffer[: step + 1].detach())
print(torch.stack(rows), torch.cat(prefixes))
data, batches = np.arange(12.0).reshape(6, 2), []
for row in data:
    batches.append(torch.from_numpy(row))
print(torch.stack(batches))
table, repeats = np.ones(2), []
for _ in range(4):
    repeats.append(torch.from_numpy(table))
print(torch.stack(repeats))
