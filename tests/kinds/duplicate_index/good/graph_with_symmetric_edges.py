import torch

edges = torch.tensor([[0, 1, 1, 2, 0, 1], [1, 0, 2, 1, 1, 0]])
adjacency, degree = torch.zeros(3, 3), torch.zeros(3)
adjacency[edges[0], edges[1]] = 1.0
degree.scatter_add_(0, edges[0], torch.ones(6))
normalised = torch.zeros(3, 3)
normalised[edges[0], edges[1]] = degree[edges[0]].rsqrt() * degree[edges[1]].rsqrt()
labels, groups = torch.tensor([5, 5, 7, 7]), torch.tensor([0, 0, 1, 1])
by_group = torch.empty(2, dtype=torch.long)
by_group[groups] = labels
print(adjacency, normalised, by_group + 1)
