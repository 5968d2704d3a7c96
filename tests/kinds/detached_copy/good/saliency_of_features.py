import torch
from torch import nn
from torch.autograd import Variable

encoder, head = nn.Linear(3, 2), nn.Linear(2, 1)
for x in torch.randn(3, 3):
    features = torch.tensor(encoder(x), requires_grad=True)
    head(features).sum().backward()
    print(features.grad)
    again = Variable(encoder(x), requires_grad=True)
    print(torch.autograd.grad(head(again).sum(), again))
