import torch

matrix, b = torch.eye(3) * 2 + 0.1, torch.ones(3)
x = torch.zeros(3)
residual = b - matrix @ x
direction = residual.clone()
path = [x.clone()]
for _ in range(3):
    previous = x
    x = x + 0.3 * direction
    x.clamp_(-5, 5)
    residual -= 0.3 * matrix @ direction
    direction.mul_(0.1).add_(residual)
    path.append(x)
    print((x - previous).norm())
old, new = torch.zeros(3), torch.ones(3)
for _ in range(4):
    old, new = new, old
    torch.mul(old, 0.5, out=new)
    print((new - old).norm(), torch.stack(path).sum())
