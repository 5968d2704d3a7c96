import torch


class Environment:
    def __init__(self):
        self.position = torch.zeros(2)

    def step(self):
        self.position += 1
        return self.position


environment, transitions, reward = Environment(), [], 1.0
for _ in range(5):
    seen = environment.step()
    shown = seen
    transitions.append({"reward": reward, "seen": seen, "shown": shown})  # blamed by run
    #> transitions.append({"reward": reward, "seen": seen.clone(), "shown": shown.clone()})
print(torch.stack([each["seen"] for each in transitions]))
