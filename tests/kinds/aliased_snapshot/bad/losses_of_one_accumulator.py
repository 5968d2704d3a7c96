import torch

total, history = torch.zeros(()), []
for x in torch.randn(5):
    total += x
    history.append(total)  # blamed
print(torch.tensor(history))
