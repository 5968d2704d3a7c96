import torch

images = torch.rand(4)
for eps in (0.1, 0.2, 0.3):
    adv = images
    #> adv = images.clone()
    for _ in range(2):
        adv.copy_((adv + eps).clamp(0, 1))  # blamed by run and check
    print(adv)
