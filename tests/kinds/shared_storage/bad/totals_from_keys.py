import torch

totals = dict.fromkeys(["loss", "hits"], torch.zeros(()))  # blamed by run and check
#> totals = {key: torch.zeros(()) for key in ["loss", "hits"]}
totals["loss"] += 0.5
print(totals)
