import torch

average = torch.zeros(3, dtype=torch.float64)
for weights in torch.ones(3, 3):
    average.to(weights.dtype).lerp_(weights, 0.1)  # blamed by run
    #> average.lerp_(weights.double(), 0.1)
print(average)
