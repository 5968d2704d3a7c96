#: exhaustive
import io

import torch
from torch import save

tokens, file = [torch.randn(100, 64)[0] for _ in range(4)], io.BytesIO()
save(tokens, file)  # blamed by run
#> save([token.clone() for token in tokens], file)
print(file.tell() // 1024)
