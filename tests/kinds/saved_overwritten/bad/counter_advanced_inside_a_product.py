import torch

weight, count, loss = torch.ones(3, requires_grad=True), torch.zeros(3), 0
for _ in range(3):
    loss = loss + (weight * count.add_(1)).sum()  # blamed by run and check
    #> loss = loss + (weight * count.add_(1).clone()).sum()
loss.backward()
print(count)
#: fix leaves it
