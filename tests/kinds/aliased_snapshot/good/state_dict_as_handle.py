import torch
import torch.nn as nn
import torch.nn.functional as F


def build():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))


student, teacher = build(), build()
student.state_dict()["2.bias"].fill_(0.5)
weights = student.state_dict()
weights["0.weight"][:, 0] = 0.0
weights["0.bias"] = torch.zeros(5)
student.load_state_dict(weights)
live, averaged = student.state_dict(), teacher.state_dict()
for key in averaged:
    averaged[key].copy_(live[key])
opt = torch.optim.SGD(student.parameters(), lr=0.1)
x, y = torch.randn(12, 3), torch.randn(12, 1)
for _ in range(4):
    opt.zero_grad()
    F.mse_loss(student(x), y).backward()
    opt.step()
    for key in averaged:
        averaged[key].lerp_(live[key], 0.3)
print(teacher(x[:3]).flatten().tolist())
