import torch
from torch import nn
from torch.nn import functional as F

student, teacher = nn.Linear(2, 2), nn.Linear(2, 2)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
for x in torch.randn(5, 3, 2):
    for mean, p in zip(teacher.parameters(), student.parameters(), strict=False):
        mean.data = 0.9 * mean.data + 0.1 * p
    optimizer.zero_grad()
    F.mse_loss(student(x), teacher(x)).backward()
    optimizer.step()
