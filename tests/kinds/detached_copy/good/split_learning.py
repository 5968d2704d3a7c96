import torch
from torch import nn
from torch.autograd import Variable

client, server = nn.Linear(3, 2), nn.Linear(2, 1)
near, far = torch.optim.SGD(client.parameters(), lr=0.1), torch.optim.SGD(server.parameters(), lr=0.1)
for x in torch.randn(4, 3):
    sent = client(x)
    received = Variable(sent, requires_grad=True)
    server(received).sum().backward()
    far.step()
    far.zero_grad()
    sent.backward(received.grad)
    near.step()
    near.zero_grad()
