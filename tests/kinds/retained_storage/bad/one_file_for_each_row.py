#: exhaustive
import io

import torch

for row in torch.randn(3, 10_000).tanh():
    file = io.BytesIO()
    torch.save(row, file)  # blamed by run
    #> torch.save(row.clone(), file)
    print(file.tell() // 1024)
del row
