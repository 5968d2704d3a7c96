#: fix leaves it
import io

import torch
from torch.utils.data import TensorDataset

subset, file = TensorDataset(torch.randn(200, 100)[:10]), io.BytesIO()
#> subset, file = TensorDataset(torch.randn(200, 100)[:10].clone()), io.BytesIO()
torch.save(subset, file)  # blamed by run
print(file.tell() // 1024)
