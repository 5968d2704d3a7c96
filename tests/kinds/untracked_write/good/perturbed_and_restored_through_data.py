import torch

w = torch.ones(2, requires_grad=True)
loss = w.square().sum()
w.data.add_(1)
w.data.sub_(1)
loss.backward()
assert w.grad.tolist() == [2, 2]
