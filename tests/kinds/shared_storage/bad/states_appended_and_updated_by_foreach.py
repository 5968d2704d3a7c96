import torch


def first_states(layers):
    states, zero = [], torch.zeros(2)
    for _ in range(layers):
        states.append(zero)  # blamed by run
        #> states.append(zero.clone())
    return states


states = first_states(2)
torch._foreach_add_(states, list(torch.eye(2)))
print(states)
