from torch import nn

teacher, student = nn.Linear(2, 2).bfloat16(), nn.Linear(2, 2)
for name, value in teacher.state_dict().items():
    value.float().lerp_(student.state_dict()[name], 0.1)  # blamed by run
    #> value.copy_(value.float().lerp(student.state_dict()[name], 0.1))
