import torch
from torch import nn

encoder, decoder = nn.Linear(2, 2, bias=False, device="meta"), nn.Linear(2, 2, bias=False, device="meta")
decoder.weight = encoder.weight
for half in encoder, decoder:
    half.to_empty(device="cpu")  # blamed by run
    half.reset_parameters()
optimizer = torch.optim.SGD([encoder.weight, decoder.weight], lr=0.1)
decoder(encoder(torch.ones(2))).sum().backward()
optimizer.step()
