#: exhaustive
import torch
from torch import nn

encoder = nn.Embedding(8, 4)
decoder = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 8))  # hinted by run
optimizer = torch.optim.Adam(encoder.parameters())
for tokens in torch.randint(8, (3, 5)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(decoder(encoder(tokens)), tokens).backward()
    optimizer.step()
