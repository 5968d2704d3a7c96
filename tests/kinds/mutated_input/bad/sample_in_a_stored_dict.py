#: fix leaves it
import torch
from torch.utils.data import DataLoader, Dataset


class Signals(Dataset):
    def __init__(self):
        self.samples = [{"x": torch.rand(3)} for _ in range(2)]

    def __len__(self):
        return 2

    def __getitem__(self, index):
        sample = self.samples[index]
        #> sample = {"x": self.samples[index]["x"].clone()}
        sample["x"] -= 0.5  # blamed by run
        return sample


loader = DataLoader(Signals(), batch_size=2)
print([sum(batch["x"].sum().item() for batch in loader) for _ in range(2)])
