import torch


def decay(values):
    values.mul_(0.5)


table, rows = torch.ones(4), torch.tensor([0, 2])
part = table[rows]
decay(table)
part.add_(1)  # blamed by run and check
#> table[rows] += 1
#: fix leaves it
print(table)
