import torch
from torch import nn

encoder, head = nn.Linear(2, 1), nn.Linear(3, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for batch in torch.randn(3, 3, 2):
    optimizer.zero_grad()
    scores = []
    for x in batch:
        scores.append(encoder(x))
    joined = torch.Tensor(scores).unsqueeze(0).to(torch.float32)  # blamed by run
    #> joined = torch.cat(scores).unsqueeze(0).to(torch.float32)
    head(joined).sum().backward()
    optimizer.step()
