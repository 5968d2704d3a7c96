import torch

q, actions = torch.randn(3, 2), torch.Tensor([[0], [1], [1]])
q.gather(1, actions)  # blamed
