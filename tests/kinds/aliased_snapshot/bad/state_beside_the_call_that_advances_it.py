import torch


def advance(state):
    state += 1
    return 1.0


state, log = torch.zeros(2), []
for _ in range(5):
    log.append((advance(state), state))  # blamed by run
    #> log.append((advance(state), state.clone()))
print(torch.stack([each for _, each in log]))
