import torch

total = torch.zeros(3)
for batch in torch.ones(4, 3):
    total.add(batch)  # blamed by run and check
    #> total.add_(batch)
print(total)
