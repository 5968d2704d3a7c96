#: exhaustive
import torch
from torch import nn

def stop_gradient(x):
    return x.detach()  # hinted by run


def features_of(x, is_trained):
    if is_trained:
        return encoder(x)
    return stop_gradient(encoder(x))


encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (encoder, head)]
for x in torch.randn(5, 8, 4):
    head(features_of(x, is_trained=False)).square().mean().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
