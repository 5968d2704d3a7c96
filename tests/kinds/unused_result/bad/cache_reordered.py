import torch


class Store:
    def __init__(self):
        self.rows = torch.arange(6.0).view(3, 2)

    def reorder(self, order):
        self.rows.index_select(0, order)  # blamed by run and check
        #> self.rows = self.rows.index_select(0, order)


store = Store()
store.reorder(torch.tensor([2, 1, 0]))
print(store.rows * 2)
