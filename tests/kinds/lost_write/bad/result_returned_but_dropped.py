import torch


class Cache:
    def __init__(self):
        self.keys = torch.zeros(4, 5, 2)

    def store(self, slots, position, key):
        keys = self.keys[slots]
        keys[:, position] = key  # blamed by run and check
        #> self.keys[slots, position] = key
        return self.keys[slots, : position + 1]


print(Cache().store(torch.tensor([0, 2]), 1, torch.ones(2, 2)))
