import io

import torch

data = torch.randn(200, 100)
torch.save(data[:10].clone(), io.BytesIO())
torch.save(data[[0, 1]], io.BytesIO())
torch.save(data[:150], io.BytesIO())
torch.save(torch.randn(10, 10)[0], io.BytesIO())
torch.save({"rows": data[:2].cpu().numpy()}, io.BytesIO())
del data
