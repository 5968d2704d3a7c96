import torch

t, kept = torch.ones(4), []
part = t[[0, 1]]
for _ in range(2):
    kept.append(part.sum())
    part.mul_(2)
other = t[t > 0]
show = lambda: other.sum()
other += 1
kept.append(t[[2]].neg_())
assert show() == 8
def first_rows(x: torch.Tensor):
    rows = x[[0, 1]]
    rows[0] = 0
    yield rows
