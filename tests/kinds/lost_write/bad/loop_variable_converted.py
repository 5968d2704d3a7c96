import torch

batch = {"x": torch.ones(2), "y": torch.ones(2)}
for value in batch.values():
    value = value.double()  # blamed by run
print(batch["x"])
