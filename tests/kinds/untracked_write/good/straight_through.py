import torch
import torch.nn as nn
import torch.nn.functional as F

encoder, decoder = nn.Linear(4, 3), nn.Linear(3, 4)
codes = nn.Parameter(torch.randn(5, 3))
opt = torch.optim.SGD([*encoder.parameters(), *decoder.parameters(), codes], lr=0.1)
x = torch.randn(12, 4)
losses = []
for _ in range(4):
    precise = decoder.weight.data.clone()
    decoder.weight.data.sign_().mul_(0.3)
    z = encoder(x)
    nearest = codes[torch.cdist(z, codes).argmin(1)]
    passed = z + (nearest - z).detach()
    passed.data.mul_(8).round_().div_(8)
    loss = F.mse_loss(decoder(passed), x) + F.mse_loss(nearest, z.detach())
    opt.zero_grad()
    loss.backward()
    decoder.weight.data.copy_(precise)
    opt.step()
    losses.append(loss.item())
print(losses)
