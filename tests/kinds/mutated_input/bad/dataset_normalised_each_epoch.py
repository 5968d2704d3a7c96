import torch
from torch.utils.data import DataLoader, Dataset


class Signals(Dataset):
    def __init__(self):
        self.rows = torch.rand(4, 3)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        #> row = self.rows[index].clone()
        row -= 0.5  # blamed by run
        return row


loader = DataLoader(Signals(), batch_size=2)
first, second = list(loader), list(loader)
print(torch.cat(first).tolist(), torch.cat(second).tolist())
