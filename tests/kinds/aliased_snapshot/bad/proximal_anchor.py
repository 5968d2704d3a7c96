import torch
import torch.nn as nn
import torch.nn.functional as F


def local_round(model, batches, mu):
    anchor = [p.detach() for p in model.parameters()]  # blamed by run and check
    #> anchor = [p.detach().clone() for p in model.parameters()]
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches:
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        for p, start in zip(model.parameters(), anchor, strict=False):
            loss += 0.5 * mu * (p - start).square().sum()
        loss.backward()
        opt.step()
    return loss.item()


model = nn.Linear(4, 3)
batches = [(torch.randn(8, 4), torch.randint(3, (8,))) for _ in range(5)]
last = local_round(model, batches, mu=2.0)
print([last, *model.bias.tolist()])
