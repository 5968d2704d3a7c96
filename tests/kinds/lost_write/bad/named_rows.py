import torch


def reset(state, done):
    finished = state[done]
    finished.zero_()  # blamed by run and check
    #+ state[done] = finished
    return state


print(reset(torch.ones(3, 2), torch.tensor([True, False, True])))
