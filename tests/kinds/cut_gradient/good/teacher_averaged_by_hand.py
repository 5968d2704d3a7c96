#: exhaustive
import torch
from torch import nn

student, teacher = nn.Linear(4, 2), nn.Linear(4, 2)
optimizer = torch.optim.SGD([*student.parameters(), *teacher.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = -(student(x).log_softmax(1) * teacher(x).detach().softmax(1)).mean()
    loss.backward()
    optimizer.step()
    for slow, fast in zip(teacher.parameters(), student.parameters()):
        slow.data.mul_(0.9).add_(fast.data, alpha=0.1)
