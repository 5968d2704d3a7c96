import torch

average = torch.ones(3)
for weights in torch.ones(3, 3):
    average.mul_(0.9).add(weights, alpha=0.1)  # blamed by run
    #> average.mul_(0.9).add_(weights, alpha=0.1)
print(average)
