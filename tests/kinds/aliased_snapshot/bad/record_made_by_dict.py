import torch

state, memory = torch.zeros(2), []
for step in range(5):
    state += 1
    memory.append(dict(state=state, step=step))  # blamed by run
    #> memory.append(dict(state=state.clone(), step=step))
print(torch.stack([each["state"] for each in memory]))
