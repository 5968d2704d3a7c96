import torch
from torch import nn
from torch.autograd import Variable

backbone, head = nn.Linear(2, 3), nn.Linear(3, 1)
backbone.load_state_dict(nn.Linear(2, 3).state_dict())
optimizer = torch.optim.SGD([*backbone.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(4, 2):
    optimizer.zero_grad()
    head(torch.tensor(backbone(x).detach().numpy())).sum().backward()
    head(Variable(backbone(x).data)).sum().backward()
    optimizer.step()
