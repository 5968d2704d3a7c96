import torch

outputs = torch.zeros(1)
for step in torch.ones(2, 1):
    torch.cat([outputs, step])  # hinted by run and check
print(outputs)
