import torch


def project(grads):
    projected = list(grads)
    for own in projected:
        for other in grads:
            own -= 0.1 * own.dot(other) * other  # hinted by run
    return torch.stack(projected)


print(project([torch.rand(2), torch.rand(2)]).tolist())
