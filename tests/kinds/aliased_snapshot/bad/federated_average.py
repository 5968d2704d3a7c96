import torch
#+ import copy
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
clients = []
for batch in torch.randn(2, 4, 2):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    clients.append(model.state_dict())  # blamed by run and check
    #> clients.append(copy.deepcopy(model.state_dict()))
model.load_state_dict({name: sum(each[name] for each in clients) / 2 for name in clients[0]})
