import torch

x, valid = torch.arange(4.0), torch.tensor([True, True, False, False])
mask = torch.empty(4, dtype=torch.bool)
mask[:2] = True
print(x[:2][mask[:2]], x[mask & valid], x[mask | ~valid], x.masked_fill(mask, 0.0)[:2].sum())
print(torch.where(mask, x, -x)[:2].sum(), x.where(mask, -x)[valid].sum())

cache = torch.empty(4)
cache[:2] = 1.0
grown = torch.zeros(8)
grown[:4] = cache
print(grown[:2].sum(), grown[4:].sum(), cache[1].item(), cache[:2].tolist(), torch.nn.functional.pad(cache, (1, 0))[:3].sum())
grown[2:4] = 2.0
print(grown.sum(), cache.index_fill(0, torch.tensor([2, 3]), 0.0).sum())

zeroed, copied, unused = torch.empty(2), torch.empty(2), torch.empty(2)
torch._foreach_zero_([zeroed])
torch._foreach_copy_([copied], [zeroed])
torch._foreach_add_([zeroed, copied], [torch.ones(2), torch.ones(2)])
print(torch._foreach_norm([zeroed, copied]), torch._foreach_mul([cache, zeroed], 2.0)[0][:2].sum())
