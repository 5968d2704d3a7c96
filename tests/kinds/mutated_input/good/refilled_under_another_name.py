import torch


def reducer(bucket):
    def unpack(values):
        result = bucket
        result.copy_(values)
        return result

    return unpack


unpack = reducer(torch.randn(3))
for step in range(3):
    print(unpack(torch.full((3,), step)).sum())

slot = torch.randn(3)
for step in range(3):
    batch = slot
    batch.copy_(torch.full((3,), step))
    print(batch.sum())

halves = torch.randn(4)
for step in range(3):
    both = halves
    both[:2].copy_(torch.full((2,), step))
    both[2:].copy_(torch.full((2,), -step))
    print(both.sum())

scratch = torch.randn(3)
for step in range(3):
    work = scratch
    work.copy_(torch.full_like(work, step).type_as(work))
    torch.add(work, 1, out=work)
    print(work.sum())


def noise_like(x):
    return torch.randn(x.shape)


pool = torch.randn(4)
for step in range(3):
    noise = pool
    head = noise[:2]
    noise.copy_(noise_like(noise) + torch.randn_like(noise.data) + noise.new_tensor(step))
    print(head.sum())
