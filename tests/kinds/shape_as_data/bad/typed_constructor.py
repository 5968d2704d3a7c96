import torch

counts = torch.LongTensor((2, 3)).zero_()  # blamed by run and check
#> counts = torch.zeros(2, 3, dtype=torch.int64)
print(counts.dtype, counts.shape)
