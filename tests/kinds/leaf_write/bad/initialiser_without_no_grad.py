import torch
from torch import nn

class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(4, 2)
        self.rows.weight[0] = 0  # blamed by run and check
        #> with torch.no_grad():
        #+     self.rows.weight[0] = 0
eval("Table")()
#: raises: in-place
