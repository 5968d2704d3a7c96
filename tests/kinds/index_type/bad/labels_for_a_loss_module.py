import torch
from torch import nn

criterion, logits, labels = nn.CrossEntropyLoss(), torch.randn(3, 2), torch.tensor([0.0, 1.0, 1.0])
print(criterion(logits, labels))  # blamed by run
#> print(criterion(logits, labels.long()))
