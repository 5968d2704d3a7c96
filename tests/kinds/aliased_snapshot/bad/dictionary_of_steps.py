import torch

tokens, steps = torch.zeros(4), {}
for step in range(4):
    tokens[step] = 1
    steps[step] = tokens.detach()  # blamed by run
    #> steps[step] = tokens.clone()
print(steps)
