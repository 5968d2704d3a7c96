import torch
from torch.utils.data import DataLoader, Dataset


class Signals(Dataset):
    def __init__(self):
        self.rows, self.visits = torch.rand(4, 3), torch.zeros(4)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        visits = self.visits[index]
        visits += 1
        self.rows[index].clamp_(max=0.9)
        row = self.rows[index] * visits
        row -= 0.5
        return row


loader = DataLoader(Signals(), batch_size=2)
print([sum(batch.sum().item() for batch in loader) for _ in range(2)])
