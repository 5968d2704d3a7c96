#: exhaustive
#: raises: does not require grad
import torch
import torch.nn.functional as F
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    guess = head(encoder(x)).argmax(1)  # blamed by run
    loss = F.mse_loss(guess.float(), (x[:, 0] > 0).float())
    loss.backward()
    optimizer.step()
