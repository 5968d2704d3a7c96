#: exhaustive
#: raises: does not require grad
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    prediction = head(encoder(x))
    loss = (prediction.detach() - x[:, :2]).square().mean()  # blamed by run and check
    #> loss = (prediction - x[:, :2]).square().mean()
    loss.backward()
    optimizer.step()
