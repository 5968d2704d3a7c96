import torch

x, edges = torch.randn(4, 2), torch.tensor([[0, 1, 2, 3], [1, 1, 3, 0]])
out = torch.zeros(4, 2)
out[edges[1]] += x[edges[0]]  # blamed by run
#> for source, target in edges.t():
#+     out[target] += x[source]
