import torch

state, chain = torch.zeros(2), []
for step in range(10):
    proposal = state.clone()
    proposal += 1
    if step % 5 == 0:
        state = proposal
    chain.append(state)
print(torch.stack(chain))
