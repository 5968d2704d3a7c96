import torch

kept = []
buffer = torch.zeros(2, 3)
for batch in torch.randn(4, 2, 3):
    torch.tanh(batch, out=buffer)
    kept.append(buffer.cpu())  # blamed by run and check
    #> kept.append(buffer.cpu().clone())
print(torch.cat(kept))
#: differs on a device: .cpu() copies
