import torch


def push(frames, frame):
    frames[:, 1:] = frames[:, :-1].clone()
    frames[:, 0] = frame


frames = torch.zeros(2, 4, 3)
for _ in range(5):
    push(frames, torch.randn(2, 3))
frames[:, 3] = frames[:, 0]
frames[..., 0] += frames[..., 1]
frames[:, 0::2] *= frames[:, 1::2]
frames[:, [0, 1]] = frames[:, [1, 0]]
frames.add_(frames)
offset = torch.zeros(3)
spread = offset.expand(4, 3)
offset += 0.5
mask = torch.ones(1, 4).expand(2, 4).contiguous()
mask[1, 2:] = 0.0
single = torch.ones(1, 4).expand(1, 4)
single[0, 0] = 2.0
print(((frames + spread).sum(2) * mask * single).flatten().tolist())
