import torch

weight, states = torch.ones(2, requires_grad=True), torch.ones(3, 2)
for step in range(2):
    states[step + 1] = states[step] * weight  # blamed by run and check
    #> states[step + 1] = states[step].clone() * weight
states.sum().backward()
