import torch

pool, capacity = torch.zeros(100), 0
for size in (4, 2, 3):
    if size > capacity:
        capacity = size
        window = pool[:size].detach()
    pool.add_(1)
    print(window.sum())
