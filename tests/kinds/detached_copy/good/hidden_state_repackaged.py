import torch
from torch import nn
from torch.autograd import Variable

cell = nn.RNNCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = nn.Parameter(torch.zeros(1, 2))
for x in torch.randn(4, 1, 2):
    optimizer.zero_grad()
    hidden = Variable(cell(x, hidden).data, requires_grad=True)
    out = cell(x, hidden)
    out.sum().backward()
    optimizer.step()
