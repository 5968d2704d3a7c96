import io

import torch
from torch import nn

model, donor = nn.Linear(3, 2), nn.Linear(3, 2)
state = model.state_dict()
nn.init.zeros_(model.bias)
state.update({"weight": donor.weight.detach()})
model.load_state_dict(state)
state = model.state_dict()
for name in state:
    state[name] *= 0.5
    state[name] += 0.5 * donor.state_dict()[name]
model.load_state_dict(state)
torch.save(state, io.BytesIO())
state = model.state_dict()
for value in state.values():
    nn.init.normal_(value)
model.load_state_dict(state)
state = model.state_dict()
state["weight"].data.view(-1)[0] = 1.0
state["bias"].numpy()[0] = 2.0
model.load_state_dict(state)
