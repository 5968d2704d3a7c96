#: differs on a device: `.cpu()` makes a copy there
import torch
from torch import nn

head, kept = nn.Linear(2, 32), {}
for step in range(8):
    logits = head(torch.randn(4, 50, 2))
    kept[step] = logits[:, -1].detach().cpu().numpy()  # hinted by run
del logits
