import torch


class Normaliser:
    def apply_(self, values):
        values.sub_(values.mean())
        values.div_(values.std())


table = torch.randn(5, 4)
Normaliser().apply_(table[:, [0, 2]])  # blamed by run and check
#> columns = table[:, [0, 2]]
#+ Normaliser().apply_(columns)
#+ table[:, [0, 2]] = columns
print(table)
