import torch

x = torch.ones(2, 3)
noise = x.new((2, 3)).normal_()  # blamed by run
#> noise = x.new_empty((2, 3)).normal_()
