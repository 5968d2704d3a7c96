import torch

counts = torch.zeros(4, 3)
counts[torch.arange(4), torch.randint(3, (4,))] += 1
counts[torch.randperm(4)[:2]] += 1
counts[torch.randint(4, (1,))] += 1
counts[torch.randint(4, (9,))] = 0
counts[[0, 0], [1, 2]] += 1
