import torch
from torch import nn

flat = torch.zeros(4)
first, second = map(nn.Parameter, flat.split(2))
encoder, decoder, follower = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False)
decoder.weight = nn.Parameter(encoder.weight.t())
follower.weight.data = encoder.weight.data
optimizer = torch.optim.SGD([first, second, encoder.weight, decoder.weight, decoder.bias], lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    follower(decoder(encoder(first + second))).sum().backward()
    optimizer.step()
