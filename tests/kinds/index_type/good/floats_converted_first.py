import torch
import torch.nn.functional as F

q, actions = torch.randn(3, 2), torch.Tensor([[0], [1], [1]])
actions = actions.long()
print(q.gather(1, actions), q.index_select(0, torch.tensor([1, 4]) // 2))
print(F.cross_entropy(q, q.softmax(1)))
