import torch

rows, columns = torch.meshgrid(torch.arange(3.0), torch.arange(4.0), indexing="ij")
#+ rows = rows.clone()
rows[0, 1] = 9.0  # blamed by run
#: fix leaves it
