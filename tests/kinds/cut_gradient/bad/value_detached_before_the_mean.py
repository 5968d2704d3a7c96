#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    action = encoder(x).tanh()
    value = head(action).sum(1)
    loss = (0.2 * action.square().sum(1) - value.detach()).mean() + head.weight.norm() + head.bias.norm()  # hinted by run
    loss.backward()
    optimizer.step()
