import torch
from torch.utils.data import DataLoader, Dataset


class Signals(Dataset):
    def __init__(self):
        self.rows, self.scratch = torch.rand(2, 3), torch.rand(2, 3)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        row = self.scratch[0]
        row.copy_(self.rows[index])
        row -= 0.5
        return row.clone()


loader = DataLoader(Signals(), batch_size=2)
print([sum(batch[0].sum().item() for batch in loader) for _ in range(2)])
