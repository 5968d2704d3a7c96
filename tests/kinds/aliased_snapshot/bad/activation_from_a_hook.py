import torch

kept = []
buffer = torch.zeros(2, 3)
for batch in torch.randn(4, 2, 3):
    torch.tanh(batch, out=buffer)
    kept.append(buffer.cpu())  # blamed
print(torch.cat(kept))
