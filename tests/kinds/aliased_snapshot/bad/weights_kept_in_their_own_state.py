from collections import defaultdict

import torch


def pull_back(weights, anchors):
    torch._foreach_lerp_(weights, anchors, 0.5)


w, states = torch.nn.Parameter(torch.ones(3)), defaultdict(dict)
with torch.no_grad():
    for p in [w]:
        state = states[p]
        state["anchor"] = p  # blamed by run
        #> state["anchor"] = p.detach().clone()
    w.sub_(0.1)
    pull_back([w], [states[p]["anchor"] for p in [w]])
