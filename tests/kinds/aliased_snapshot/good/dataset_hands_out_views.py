import numpy as np
import torch


class Windows(torch.utils.data.Dataset):
    def __init__(self):
        self.data, self.array = torch.randn(6, 2), np.ones((6, 2), dtype=np.float32)

    def __len__(self):
        return 6

    def __getitem__(self, at):
        return self.data[at], torch.from_numpy(self.array[at]), self.data[0]


data = Windows()
for _ in range(4):
    for x, y, first in torch.utils.data.DataLoader(data, batch_size=3):
        print((x + y - first).sum())
    data.data.mul_(0.9)
    data.array *= 0.9
