import torch
from torch import nn

model = nn.ModuleDict({"embed": nn.Embedding(2, 2), "head": nn.Linear(2, 2, bias=False)})
model["head"].weight = model["embed"].weight
model.load_state_dict({"head.weight": torch.eye(2)}, strict=False, assign=True)  # blamed by run
#+ model["embed"].weight = model["head"].weight
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model["head"](model["embed"](torch.tensor([1]))).sum().backward()
optimizer.step()
