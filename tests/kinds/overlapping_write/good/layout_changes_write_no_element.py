import torch

kernel = torch.arange(6.0).view(2, 3)
first = kernel.expand(5, 2, 3)[0]
first.swapaxes_(0, 1)
first.swapdims_(0, 1)
first.unsqueeze_(0)
batch = kernel[:1].expand(4, 3)
batch.transpose_(0, 1)
batch.swapaxes_(0, 1)
print(first, batch)
