import torch


def step(state, done):
    if done.any():
        finished = state[done]
        finished[:, 0] = 0  # blamed by run and check
        finished[:, 1] = 1
        #+ state[done] = finished
    return state


print(step(torch.ones(3, 2), torch.tensor([True, False, True])))
