import torch

def limit(x):
    x.clamp(max=1)  # blamed by run and check
    #> x = x.clamp(max=1)
    return x
print(eval("limit")(torch.tensor(5.0)) == 5)
