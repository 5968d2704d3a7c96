import torch

gradient = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (2,), check_invariants=True)
gradient.coalesce()  # blamed by run
#> gradient = gradient.coalesce()
print(gradient._values())
