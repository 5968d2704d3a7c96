import io

import torch

data = torch.randn(200, 100)
torch.save({"train": data[10:], "validation": data[:10]}, io.BytesIO())
torch.save([data, data[0]], io.BytesIO())
torch.save(list(data), io.BytesIO())
del data
