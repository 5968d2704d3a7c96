import torch

tokens, is_live = torch.empty(8, dtype=torch.long), torch.arange(8) < 3
tokens[:3] = 1
print(((tokens == 1) * is_live).sum().item(), (tokens * is_live).sum().item())
is_hit = tokens == 1
is_hit &= is_live
print(is_hit.sum().item())

parts = torch.empty(8)
parts[:3] = 1.0
print(torch.complex(parts, parts)[:3].abs().sum().item())
del tokens, parts
