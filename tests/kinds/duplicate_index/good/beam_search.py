import torch

scores, cache = torch.zeros(3), torch.randn(3, 4, 2)
tokens = torch.zeros(3, 4, dtype=torch.long)
for step in range(4):
    best, flat = (scores[:, None] + torch.randn(3, 5)).flatten().topk(3)
    parents = flat // 5
    tokens = tokens[parents]
    tokens[:, step] = flat % 5
    cache.copy_(cache.index_select(0, parents))
    cache[:] = cache[parents]
    scores = best
    alive = scores[scores > -9]
    alive -= alive.max()
    if step == 9:
        print(alive)
logits = torch.randn(2, 5)
seen = torch.tensor([[1, 1, 3], [0, 2, 2]])
score = logits.gather(1, seen)
logits.scatter_(1, seen, torch.where(score < 0, score * 1.2, score / 1.2))
logits[0, seen[0]] /= 1.2
