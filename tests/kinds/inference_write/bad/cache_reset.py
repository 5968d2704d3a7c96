import torch

with torch.inference_mode():
    cache = torch.zeros(3)
with torch.no_grad():
    cache.zero_()  # blamed by run and check
    #> cache = torch.zeros(3)
