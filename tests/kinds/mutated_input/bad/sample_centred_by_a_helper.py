import torch
from torch.utils.data import DataLoader, Dataset


def centre(x):
    x -= 0.5  # blamed by run


class Signals(Dataset):
    def __init__(self):
        self.samples = [(torch.rand(3), label) for label in range(2)]

    def __len__(self):
        return 2

    def __getitem__(self, index):
        x, label = self.samples[index]
        #+ x = x.clone()
        centre(x)
        return x, label


loader = DataLoader(Signals(), batch_size=2)
print([sum(batch[0].sum().item() for batch in loader) for _ in range(2)])
