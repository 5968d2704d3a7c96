import torch

peaks = torch.zeros(3)
best_so_far = peaks.detach()  # hinted by run
for batch in torch.arange(12.0).view(4, 3):
    torch.maximum(peaks, batch, out=peaks)
print(best_so_far.sum())
