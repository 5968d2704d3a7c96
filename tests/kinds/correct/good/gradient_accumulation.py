import torch
import torch.nn as nn
import torch.nn.functional as F

model = nn.Sequential(nn.Embedding(7, 4), nn.Flatten(), nn.Linear(12, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.2)
for p in model.parameters():
    p.grad = torch.zeros_like(p)
grads = [p.grad for p in model.parameters()]
running = torch.zeros(())
log = []
for step in range(6):
    tokens, y = torch.randint(7, (4, 3)), torch.randint(2, (4,))
    loss = F.cross_entropy(model(tokens), y)
    loss /= 3
    loss.backward()
    running += loss.detach()
    if step % 3 == 2:
        model[0].weight.grad[[0, 1]] = 0.0
        log += [running.item(), sum(g.square().sum() for g in grads).item()]
        opt.step()
        opt.zero_grad(set_to_none=False)
        running.zero_()
print(log)
