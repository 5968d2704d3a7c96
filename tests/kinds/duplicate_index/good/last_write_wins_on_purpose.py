import torch

memory, nodes = torch.zeros(4, 2), torch.tensor([1, 2, 1])
last = torch.full((4,), -1).scatter_reduce(0, nodes, torch.arange(3), "amax")
memory[last >= 0] = torch.randn(3, 2)[last[last >= 0]]
order = torch.zeros(2, 4, dtype=torch.long)
order.scatter_(1, torch.tensor([[1, 1, 2], [0, 2, 2]]), torch.arange(3).expand(2, 3))
print(memory, order.shape)
