import torch


def advance(state):
    for row in range(2):
        state[row] = state[row] + 1
    return state


def rollout(state):
    for time in range(4):
        state = advance(state)
        yield time, state  # blamed by run
        #> yield time, state.clone()


steps = list(rollout(torch.zeros(2)))
print(torch.stack([each for _, each in steps]))
