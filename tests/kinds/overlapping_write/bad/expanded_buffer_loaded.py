import torch
from torch import nn

module = nn.Module()
module.register_buffer("positions", torch.arange(3).expand(2, 3))
#> module.register_buffer("positions", torch.arange(3).expand(2, 3).clone())
module.load_state_dict({"positions": torch.zeros(2, 3)})  # blamed by run
