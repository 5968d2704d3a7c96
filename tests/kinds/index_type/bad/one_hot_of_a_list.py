from torch.nn import functional as F

F.one_hot([0, 1], 3)  # blamed
