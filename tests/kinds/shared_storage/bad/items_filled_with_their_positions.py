import torch

labels = [torch.zeros(2)] * 3  # blamed by run and check
#> labels = [torch.zeros(2) for _ in range(3)]
for at in range(3):
    labels[at].fill_(at)
print(torch.stack(labels))
