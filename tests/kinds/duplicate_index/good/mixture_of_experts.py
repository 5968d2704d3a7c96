import torch
from torch import nn

experts, router = nn.ModuleList(nn.Linear(3, 3) for _ in range(3)), nn.Linear(3, 3)
for x in torch.randn(2, 6, 3):
    weights, chosen = router(x).softmax(1).topk(2)
    out, single = torch.zeros_like(x), torch.empty_like(x)
    for at, expert in enumerate(experts):
        tokens, slot = torch.where(chosen == at)
        out[tokens] += weights[tokens, slot, None] * expert(x[tokens])
        single[chosen[:, 0] == at] = expert(x[chosen[:, 0] == at])
    (out + single).sum().backward()
