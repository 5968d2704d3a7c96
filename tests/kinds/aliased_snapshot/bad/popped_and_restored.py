import torch

w, state = torch.nn.Parameter(torch.ones(3)), {}


@torch.no_grad()
def perturb(p):
    state["old"] = p  # blamed by run
    #> state["old"] = p.detach().clone()
    p.add_(0.5)


@torch.no_grad()
def restore(p):
    p.copy_(state.pop("old"))


perturb(w)
restore(w)
