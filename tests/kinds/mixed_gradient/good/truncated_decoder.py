#: exhaustive
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 4), nn.GRUCell(4, 4)
optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (encoder, decoder)]
for sequence in torch.randn(4, 3, 5, 4):
    state = encoder(sequence[0])
    for x in sequence:
        state = decoder(x, state)
        state.square().mean().backward()
        state = state.detach()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
