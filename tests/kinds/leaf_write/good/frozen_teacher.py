import torch
import torch.nn.functional as F
from torch import nn

student, teacher = nn.Linear(2, 2), nn.Linear(2, 2)
for p in teacher.parameters():
    p.requires_grad = False
for mine, theirs in zip(teacher.parameters(), student.parameters()):
    mine.mul_(0.9).add_(theirs.detach(), alpha=0.1)
target = teacher(torch.ones(2)).tanh()
for _ in range(3):
    F.mse_loss(student(torch.ones(2)), target).backward()
teacher.weight[0] = 0
