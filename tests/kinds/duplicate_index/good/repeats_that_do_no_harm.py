import torch

ids = torch.tensor([0, 2, 2, 1, 2])
seen, table = torch.zeros(3, dtype=torch.bool), torch.randn(3, 2)
seen[ids] = True
seen[ids] |= True
out = torch.zeros(3, 2)
out[ids] = table[ids]
out[ids] = table[ids] * 2 + 1
out[ids] = 0.9 * out[ids] + 0.1 * table[ids]
out[ids] = out[ids].clamp(max=1.0)
out[ids] += torch.zeros(5, 2)
out[ids.unique()] += 1
hot = torch.zeros(1, 3).scatter(1, ids[None], 1.0).scatter_(1, ids[None], torch.ones(1, 5))
first = torch.empty(3, dtype=torch.long).scatter_(0, ids.flip(0), torch.arange(5).flip(0))
edges = torch.tensor([[0, 1, 1], [1, 0, 1]])
weights = torch.tensor([0.5, 0.5, 2.0])
adjacency = torch.zeros(2, 2)
adjacency[edges[0], edges[1]] = weights
adjacency[edges[1], edges[0]] = weights
