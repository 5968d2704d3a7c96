import torch

hits = misses = torch.zeros(())
#+ misses = misses.clone()
for is_right in (1, 0, 1):
    hits += is_right  # blamed by run and check
    misses += 1 - is_right
print((hits / (hits + misses)).item())
