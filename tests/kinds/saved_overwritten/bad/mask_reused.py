import torch

x, mask = torch.randn(2, 3, requires_grad=True), torch.zeros(3, dtype=torch.bool)
total = 0
for at in range(2):
    total = total + x[at].masked_fill(mask, 0.0).sum()
    #> total = total + x[at].masked_fill(mask.clone(), 0.0).sum()
    mask[at] = True  # blamed by run and check
total.backward()
