import torch
import torch.nn as nn
from torch.func import functional_call, grad, jacrev, vmap

model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
params = {name: p.detach() for name, p in model.named_parameters()}


def sample_loss(weights, x, y):
    error = functional_call(model, weights, (x,)).clone()
    error -= y
    return error.square().sum()


x, y = torch.randn(6, 3), torch.randn(6, 1)
for _ in range(3):
    each = vmap(grad(sample_loss), in_dims=(None, 0, 0))(params, x, y)
    for name, g in each.items():
        params[name].sub_(g.clamp(-1, 1).mean(0), alpha=0.1)
slope = jacrev(model)(x[0])
print(slope.flatten().tolist() + model[2].bias.tolist())
