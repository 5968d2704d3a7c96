import torch
from torch import nn

image_size, mean = (4, 6), (124, 116, 104)
scale = torch.Tensor(image_size)
print(torch.ones(3, 2) / scale, torch.Tensor(mean).view(3, 1) / 255, torch.FloatTensor(image_size) * 2)
anchor_size = nn.Parameter(torch.Tensor(image_size))
print((anchor_size * 2).sum())
counter = torch.Tensor((1, 2))
counter += 1
counter.zero_()
weights = torch.Tensor([1, 5])
weights[0] = 2
print(weights, torch.Tensor(torch.ones(2, 3).shape).zero_().shape, torch.LongTensor((2, 3)).prod())
