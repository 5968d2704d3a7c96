#: exhaustive
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Binarize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(x.detach().numpy() > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    code = Binarize.apply(encoder(x))
    loss = checkpoint(head, code, use_reentrant=True).square().mean() + code.mean()
    loss = loss + checkpoint(lambda x: head(x).mean(), x[:, :3].clone().requires_grad_(), use_reentrant=True)
    loss.backward()
    optimizer.step()
