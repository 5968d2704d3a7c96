import torch

scores, visited, total = torch.randn(3, requires_grad=True), torch.tensor([True, False, False]), 0
for step in range(3):
    total = total + scores.masked_fill(visited, 0).sum()
    #> total = total + scores.masked_fill(visited.clone(), 0).sum()
    visited[step] = True  # blamed by run and check
total.backward()
#: raises: modified by an inplace operation
