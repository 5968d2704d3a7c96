import torch

x = torch.rand(4)
residual = x
#> residual = x.clone()
x += x.tanh()  # blamed by run and check
y = x.sin() + residual
print(y.tolist())
