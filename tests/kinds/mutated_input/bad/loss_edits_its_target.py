import torch
import torch.nn.functional as F


def loss_of(logits, target):
    target[target == 255] = 0  # hinted by run
    return F.cross_entropy(logits, target)


target = torch.tensor([1, 255, 0])
loss = loss_of(torch.randn(3, 2), target)
print(loss.item(), (target != 255).sum().item())
