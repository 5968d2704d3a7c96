from unittest.mock import Mock

import torch

w, callback = torch.ones(2, requires_grad=True), Mock()
for _ in range(18):
    loss = w.square().sum()
    loss.backward()
    callback.on_step_end(loss=loss)
print(callback.on_step_end.call_count)
