import torch
from torch import nn

student, teacher = nn.Linear(2, 1), nn.Linear(2, 1).requires_grad_(False)
for slow, fast in zip(teacher.parameters(), student.parameters()):
    slow.data = fast.data  # blamed by run
    #> slow.data = fast.data.clone()
with torch.no_grad():
    for slow, fast in zip(teacher.parameters(), student.parameters()):
        slow.mul_(0.8).add_(fast, alpha=0.2)
print(student.weight)
