import torch

def step(x, smooth):
    y = x * 2
    if smooth:
        y = y.tanh()
    if not smooth:
        y += 1
    return y
for flag in eval("[True, False]"):
    step(torch.ones(2, requires_grad=True), flag).sum().backward()
