import torch
from torch import nn


def step(x):
    y = model(x)
    return {"loss": y.square().mean(), "spread": y.abs().mean(), "size": len(x)}


model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
outputs = []
for _ in range(10):
    output = step(torch.randn(4, 3))
    outputs.append(output)  # blamed by run
    #> outputs.append({"loss": output["loss"].detach(), "spread": output["spread"].detach(), "size": output["size"]})
    output["loss"].backward()
print(outputs[0]["spread"].requires_grad, outputs[0]["size"])
