import torch

state, path = torch.zeros(2), []
for _ in range(3):
    state += 1
    path.append(state)  # blamed by run and check
    #> path.append(state.clone())
print(torch.stack(path))
