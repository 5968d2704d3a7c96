import torch

zero = torch.zeros(2)
sums = [None] * 2
for at in range(2):
    sums[at] = zero  # blamed by run
    #> sums[at] = zero.clone()
sums[at] += 1
print(sums)
