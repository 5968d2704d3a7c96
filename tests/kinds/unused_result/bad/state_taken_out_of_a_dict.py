import torch


def step(state, gradient):
    mean, scale = state["mean"], state["scale"]
    mean.lerp(gradient, 0.1)  # blamed by run and check
    return mean / scale


state = {"mean": torch.zeros(2), "scale": torch.ones(2)}
for _ in range(2):
    print(step(state, torch.ones(2)))
