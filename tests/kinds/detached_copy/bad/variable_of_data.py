import torch
from torch import nn
from torch.autograd import Variable

encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    hidden = Variable(encoder(x))  # blamed by run
    #> hidden = encoder(x)
    head(hidden).sum().backward()
    optimizer.step()
