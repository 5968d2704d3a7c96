import torch as th

x = th.tensor([0.0, 2.0])
th.clamp(x, max=1)  # blamed by run and check
#> x = x.clamp(max=1)
print(x.sum())
