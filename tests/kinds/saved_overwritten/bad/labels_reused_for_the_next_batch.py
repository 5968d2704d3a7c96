import torch
import torch.nn.functional as F

labels = torch.randint(3, (4,))
loss = F.cross_entropy(torch.randn(4, 3, requires_grad=True), labels)
labels.zero_()  # blamed by run and check
#> labels = torch.zeros_like(labels)
loss.backward()
#: raises: modified by an inplace operation
