import torch
from torch import nn

with torch.inference_mode():
#> with torch.no_grad():
    model = nn.Linear(2, 2)
model.load_state_dict(nn.Linear(2, 2).state_dict())  # blamed by run
