import torch

average = torch.zeros(3)
for weights in torch.ones(3, 3):
    average.mul(0.9).add(weights, alpha=0.1)  # blamed by run
    #> average = average.mul(0.9).add(weights, alpha=0.1)
print(average)
