import torch

@torch.inference_mode()
def predict(x):
    return torch.sigmoid(x)
p = predict(torch.randn(3))
#+ p = p.clone()
p[0] = 0.0  # blamed by run and check
#: raises: Inplace
