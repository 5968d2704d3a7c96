import torch

scores = torch.randn(3, 4, requires_grad=True)
best, where = scores.max(1)
#+ where = where.clone()
where[best < 0.5] = -1  # blamed by run
best.sum().backward()
print(where)
