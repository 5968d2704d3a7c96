import torch

w = torch.ones(2, requires_grad=True)
torch.clamp(w, 0, 1, out=w)  # blamed by run and check
#> with torch.no_grad():
#+     torch.clamp(w, 0, 1, out=w)
#: fix leaves it
