import torch
import torch.nn as nn
import torch.nn.functional as F


def open_mass(gate):
    values = gate.data
    #> values = gate.detach().clone()
    values[values < 0.5] = 0.0  # blamed by run and check
    return values.mean().item()


gate_net, value_net = nn.Linear(4, 6), nn.Linear(4, 6)
opt = torch.optim.SGD([*gate_net.parameters(), *value_net.parameters()], lr=0.5)
x, y = torch.randn(8, 4), torch.randn(8)
log = []
for _ in range(3):
    opt.zero_grad()
    gate = torch.sigmoid(gate_net(x))
    loss = F.mse_loss((gate * value_net(x)).sum(1), y)
    log.append(open_mass(gate))
    loss.backward()
    opt.step()
print(log + gate_net.bias.grad.tolist())
