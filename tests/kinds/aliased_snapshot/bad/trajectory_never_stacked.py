import torch

state, path = torch.zeros(2), []
for _ in range(6):
    state += torch.randn(2)
    path.append(state)  # blamed by run and check
    #> path.append(state.clone())
print([each.tolist() for each in path])
