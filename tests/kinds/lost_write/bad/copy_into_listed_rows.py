import torch


class Table:
    def __init__(self):
        self.rows = torch.zeros(5, 6)

    def load(self, values):
        self.rows[[2, 4]].copy_(values)  # blamed by run and check
        #> self.rows[[2, 4]] = values


table = Table()
table.load(torch.ones(2, 6))
print(table.rows.sum(1).tolist())
