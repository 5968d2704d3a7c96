import torch

tokens, best = torch.arange(6).view(3, 2), torch.tensor([4, 11, 7])
beams = best / 5
#> beams = best // 5
print(tokens[beams])  # blamed by run
