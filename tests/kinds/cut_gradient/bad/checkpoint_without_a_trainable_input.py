#: exhaustive
#: raises: does not require grad
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = checkpoint(lambda x: head(encoder(x)), x, use_reentrant=True).square().mean()  # blamed by run
    loss.backward()
    optimizer.step()
