import dataclasses

import torch
from torch import nn


@dataclasses.dataclass
class Result:
    loss: torch.Tensor


result = Result(nn.Linear(2, 1)(torch.ones(2)))
dataclasses.asdict(result)  # blamed by run
#> {"loss": result.loss.detach().clone()}
#: fix leaves it
