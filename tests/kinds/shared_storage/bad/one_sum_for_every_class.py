import torch


class Prototypes:
    def __init__(self, classes):
        self.sums = [torch.zeros(2)] * classes  # blamed by run and check
        #> self.sums = [torch.zeros(2) for _ in range(classes)]

    def update(self, features, labels):
        for feature, label in zip(features, labels):
            self.sums[label] += feature


bank = Prototypes(3)
bank.update(torch.ones(3, 2), [0, 1, 1])
print(torch.stack(bank.sums))
