import torch
#+ import copy
from torch import nn

net, epochs = nn.Linear(1, 1), []
opt = torch.optim.SGD(net.parameters(), lr=1)
for _ in range(3):
    opt.zero_grad()
    net(torch.ones(1)).backward()
    opt.step()
    epochs.append(net.state_dict())  # blamed by run and check
    #> epochs.append(copy.deepcopy(net.state_dict()))
print(epochs[0]["bias"] == epochs[2]["bias"])
