import torch

w, x = torch.ones(2, requires_grad=True), torch.ones(2)
loss = (w * x.data).sum()
x *= 5  # blamed by run and check
#> x = x * 5
loss.backward()
print(w.grad.tolist() == [5, 5])
