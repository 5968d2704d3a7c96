import torch


def clear(*states):
    for state in states:
        state = torch.zeros_like(state)  # blamed by run and check
        #> state.zero_()


current, membrane = torch.ones(2), torch.ones(2)
clear(current, membrane)
print(current + membrane)
