import torch

states = [torch.ones(4), torch.ones(4)]
active = torch.tensor([0, 1])
torch._foreach_mul_([each[active] for each in states], 0.5)  # blamed by run
#> for each in states:
#+     each[active] *= 0.5
print(states)
#: fix leaves it
