import time

import torch


def report(values):
    print(values.sum())


table = torch.ones(4)
start = time.perf_counter()
table[[0, 2]].zero_()  # blamed by run and check
#> table[[0, 2]] = 0
report(table)
time.perf_counter() - start
