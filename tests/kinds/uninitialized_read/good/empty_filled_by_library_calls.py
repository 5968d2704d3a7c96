import torch
from torch import nn

weight = torch.empty(4, 4)
for block in weight.chunk(2):
    nn.init.orthogonal_(block)
values, ids = torch.empty(2), torch.empty(2, dtype=torch.long)
torch.topk(weight[0], 2, out=(values, ids))
joined, noise, copied = torch.empty(8), torch.empty(3), [torch.empty(2), torch.empty(2)]
torch.cat([weight[0], weight[1]], out=joined)
torch.randn(3, out=noise)
torch._foreach_copy_(copied, [values, values])
truncated = nn.init.trunc_normal_(torch.empty(5), std=0.02)
kernel = nn.init.dirac_(torch.empty(2, 2, 3))
grown = torch.empty(0)
torch.add(values, 1, out=grown)
scanned = torch.empty(4).masked_fill_(torch.ones(4, dtype=torch.bool), 1.0)
placed = torch.empty(3).index_copy_(0, torch.tensor([2, 0, 1]), noise)
for each in (weight, values, ids, joined, noise, *copied, truncated, kernel, grown, scanned, placed):
    print((each * 2).sum())
