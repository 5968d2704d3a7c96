import torch

state, done = torch.ones(3, 2), torch.tensor([True, False, True])
finished = state[
    done  # these episodes are over
]
finished.zero_()  # blamed by run and check
#+ state[done] = 0
print(state)
