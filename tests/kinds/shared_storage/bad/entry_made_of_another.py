import torch

state = {"fast": torch.zeros(2)}
state["slow"] = state["fast"]  # blamed by run
#> state["slow"] = state["fast"].clone()
state["fast"] += 1.0
state["slow"] += 0.1
print(state)
