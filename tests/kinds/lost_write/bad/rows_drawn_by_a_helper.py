import torch


def two_of(count):
    return torch.randperm(count)[:2]


table = torch.ones(6, 2)
rows = table[two_of(6)]
#> rows = table[picked := two_of(6)]
rows.zero_()  # blamed by run and check
#+ table[picked] = rows
print(table, torch.rand(1))
