import torch
import torch.nn as nn


def segment_stats(values, group, count):
    total = torch.zeros(count, values.shape[1]).index_add_(0, group, values)
    size = torch.zeros(count).scatter_add_(0, group, torch.ones(len(group)))
    peak = torch.full((count,), -9.0).scatter_reduce(0, group, values[:, 0], "amax")
    return total / size.clamp_(min=1)[:, None], peak


table = nn.Parameter(torch.randn(5, 3))
tokens = torch.tensor([1, 1, 4, 0, 1, 4])
group = torch.tensor([0, 2, 2, 0, 2, 1])
mean, peak = segment_stats(table[tokens], group, 3)
(mean.square().sum() + peak.sum()).backward()
pairs = torch.zeros(5, 3)
pairs.index_put_((tokens, group), torch.rand(6), accumulate=True)
pairs.put_(tokens, torch.rand(6), accumulate=True)
print(table.grad.sum(1).tolist() + pairs.sum(1).tolist())
