import torch

cache = torch.randn(3, 2)
torch.index_select(cache, 0, torch.tensor([2, 0, 1]), out=cache)  # blamed by run
#> cache = cache[[2, 0, 1]]
