import torch

with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
    y = torch.ones(2, requires_grad=True).exp()
    y += 1
y.sum().backward()
