import torch
from torch import nn
from torch.nn import functional as F


class Contrast(nn.Module):
    def __init__(self, dim=6, slots=16):
        super().__init__()
        self.encoder = nn.Linear(9, dim)
        self.register_buffer("bank", F.normalize(torch.randn(slots, dim), dim=1))
        self.register_buffer("cursor", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def push(self, keys):
        start = int(self.cursor)
        self.bank[start : start + len(keys)] = keys  # blamed by run and check
        self.cursor += len(keys)
        self.cursor %= len(self.bank)

    def forward(self, first, second):
        query = F.normalize(self.encoder(first), dim=1)
        with torch.no_grad():
            keys = F.normalize(self.encoder(second), dim=1)
        same = (query * keys).sum(1, keepdim=True)
        others = query @ self.bank.detach().t()
        #> others = query @ self.bank.clone().t()
        logits = torch.cat([same, others], 1)
        logits /= 0.2
        self.push(keys)
        return F.cross_entropy(logits, torch.zeros(len(query), dtype=torch.long))


model = Contrast()
for _ in range(3):
    batch = torch.randn(4, 9)
    model(batch, batch + 0.1 * torch.randn(4, 9)).backward()
print([p.grad.norm().item() for p in model.parameters()])
