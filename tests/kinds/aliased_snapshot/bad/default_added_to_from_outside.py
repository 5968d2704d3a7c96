import torch


class Total:
    def __init__(self):
        self.value = torch.zeros(())
        self.default = self.value
        #> self.default = self.value.clone()

    def reset(self):
        self.value = self.default  # blamed by run and check
        #> self.value = self.default.clone()


total = Total()
for _ in range(3):
    total.value += 1
    print(total.value.item())
    total.reset()
