import torch

weights = [torch.zeros(2, 3).t(), torch.zeros(4)]
flats = [each.reshape(-1) for each in weights]
for flat in flats:
    flat.add_(1.0)  # blamed by run
#+ for each, flat in zip(weights, flats):
#+     each.copy_(flat.view(each.shape))
print(weights)
#: fix leaves it
