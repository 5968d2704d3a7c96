#: exhaustive
import torch
from torch import nn

model, student = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
optimizer, student_opt = torch.optim.SGD(model.parameters(), lr=0.1), torch.optim.SGD(student.parameters(), lr=0.1)
for x in torch.randn(3, 5, 4):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

teacher = nn.Linear(4, 4)
teacher.load_state_dict(model.state_dict())
for x in torch.randn(6, 5, 4):
    student_opt.zero_grad()
    (student(x) - teacher(x)).square().mean().backward()
    student_opt.step()
