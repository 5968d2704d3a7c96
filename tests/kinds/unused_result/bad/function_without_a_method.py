import torch
from torch.nn import functional as F

rows = [-torch.ones(2), torch.randn(2)]
for row in rows:
    F.elu(row)  # blamed by run
    #> row.copy_(F.elu(row))
print(torch.stack(rows))
for row in rows:
    F.gelu(row)  # blamed by run
    #> row.copy_(F.gelu(row))
print(torch.stack(rows))
