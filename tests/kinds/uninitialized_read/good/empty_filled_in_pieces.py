import torch


def positions(length, width):
    table = torch.empty(length, width)
    angle = torch.arange(length)[:, None] / 10 ** torch.arange(width // 2)
    table[:, 0::2] = angle.sin()
    table[:, 1::2] = angle.cos()
    return table


x = positions(6, 4)
w = torch.randn(4, 4)
rows = torch.empty_like(x)
for start in range(0, 6, 4):
    torch.matmul(x[start : start + 4], w, out=rows[start : start + 4])
branch = rows.new_empty(6, 4)
positive = rows > 0
branch[positive] = rows[positive].sqrt()
branch[~positive] = rows[~positive].exp()
template = torch.empty(6, 6)
gram = torch.addmm(template, branch, branch.t(), beta=0) + torch.ones_like(template)
collected = torch.empty(0, 6)
for row in gram[:2]:
    collected = torch.cat([collected, row[None]])
print(collected.flatten().tolist())
