import torch

weights = [torch.zeros(2, 3).t(), torch.zeros(4)]
flats = [each.reshape(-1) for each in weights]
for flat in flats:
    flat.add_(1.0)  # blamed
print(weights)
