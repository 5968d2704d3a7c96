import io

import torch

data, file = torch.randn(200, 100), io.BytesIO()
torch.save({"validation": data[:10], "seed": 0}, file)  # blamed by run and check
#> torch.save({"validation": data[:10].clone(), "seed": 0}, file)
print(file.tell() // 1024)
del data
