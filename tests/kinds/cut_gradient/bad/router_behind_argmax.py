#: exhaustive
import torch
import torch.nn.functional as F
from torch import nn

router, experts = nn.Linear(4, 3), nn.Embedding(3, 4)
optimizer = torch.optim.SGD([*router.parameters(), *experts.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = F.mse_loss(experts(router(x).argmax(1)), x)  # hinted by run
    loss.backward()
    optimizer.step()
