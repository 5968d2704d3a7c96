import torch


class Normaliser:
    def apply_(self, values):
        values.sub_(values.mean())  # blamed
        values.div_(values.std())


table = torch.randn(5, 4)
Normaliser().apply_(table[:, [0, 2]])
print(table)
