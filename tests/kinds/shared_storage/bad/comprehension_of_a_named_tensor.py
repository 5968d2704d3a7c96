import torch


def accumulate(total, x):
    total.add_(x)


zero = torch.zeros(2)
totals = {name: zero for name in "ab"}  # blamed by run
#> totals = {name: zero.clone() for name in "ab"}
for name in "aab":
    accumulate(totals[name], 1.0)
print(totals)
