import torch
from torch import nn
from torch.nn import functional as F


class Sub(torch.Tensor):
    pass


print(type(Sub(2, 3)).__name__, torch.FloatTensor(2, 3).zero_().sum())
weight = nn.Parameter(torch.Tensor(3, 3))
nn.init.eye_(weight)
bias = nn.Parameter(torch.empty(3))
bias.data = torch.zeros(3)
print(F.linear(torch.ones(3), weight, bias))
replay = torch.empty(8, 2)
replay[:3] = 1.0
print(replay[torch.tensor([0, 2])].mean(), replay[:3].std(), F.embedding(torch.tensor([1]), replay).sum())
grown = torch.cat([replay, torch.empty_like(replay)])
print(grown[:3].sum(), torch.where(torch.arange(8)[:, None] < 3, replay, 0.0).sum())
print(replay.masked_fill(torch.arange(8)[:, None] >= 3, 0.0).sum(), replay.gather(0, torch.zeros(1, 2).long()).sum())
order = torch.randperm(4)
inverse = torch.empty_like(order)
inverse[order] = torch.arange(4)
print((inverse + 1).sum(), torch.empty(4).scatter(0, order, torch.ones(4)).sum())
filled = torch.empty(3)  # blamed by device
filled.numpy()[:] = 1
print(filled.sum(), torch.empty(3, 3).fill_diagonal_(1).diagonal().sum(), torch.empty(3, 3).fill_diagonal_(1).trace())
best = torch.empty(2).scatter_reduce_(0, torch.tensor([0, 1, 1]), torch.ones(3), "amax", include_self=False)
print(best.sum(), torch.bernoulli(torch.empty(3), 0.5).sum(), torch.empty(3).uniform_().sum())
model = nn.Linear(3, 2, device="meta").to_empty(device="cpu")
model.reset_parameters()
loaded = nn.utils.skip_init(nn.Linear, 3, 2)
loaded.load_state_dict(model.state_dict())
print(loaded(torch.ones(3)), nn.LazyLinear(2)(torch.ones(3)))
upper = torch.empty(3, 3)
for row in range(3):
    upper[row, row:] = 1.0
print(upper.triu().sum())
history = torch.zeros(2)
history.resize_(4)[2:] = 1.0
print(history.sum())
#: differs on a device: .cpu() copies, so it is the copy that is filled
