import torch
from torch import nn

student = nn.Linear(2, 1)
teacher = student  # blamed by run
#> teacher = __import__("copy").deepcopy(student)
slow_weights = list(teacher.parameters())
with torch.no_grad():
    for slow, fast in zip(slow_weights, student.parameters()):
        slow *= 0.9
        slow += 0.1 * fast
print(student.weight, teacher.weight)
