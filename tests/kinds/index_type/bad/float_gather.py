import torch

q, actions = torch.randn(3, 2), torch.Tensor([[0], [1], [1]])
result = q.gather(1, actions)  # blamed by run and check
#> result = q.gather(1, actions.long())
print(result)
