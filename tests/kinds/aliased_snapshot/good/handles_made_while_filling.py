import torch

flat, views = torch.zeros(12), []
for at in range(4):
    part = flat[3 * at : 3 * at + 3]
    part.copy_(torch.randn(3))
    views.append(part.detach())
flat.mul_(2)
print(torch.cat(views))
