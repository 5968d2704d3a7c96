import torch

w = torch.ones(2, requires_grad=True)
try:
    w.mul_(2)  # blamed by run
    #> with torch.no_grad():
    #+     w.mul_(2)
except RuntimeError as error:
    print("failed:", error)
#: fix leaves it
