"""Whether two tensors share an element."""

import torch

from torchsan.regions import overlap
from torchsan.regions.region import Region


def overlaps(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether a write to one tensor can change the other.

    >>> x = torch.zeros(4, 6)
    >>> overlaps(x[:, ::2], x[:, 1::2]), overlaps(x[0], x[:, 0])
    (False, True)

    The answer is exact for any strides and dtypes, and reads no data. It also holds for tensors that reached the same
    memory by separate ways, as two calls of `torch.from_numpy` do.
    """
    a_storage, b_storage = storage_of(a, "overlaps"), storage_of(b, "overlaps")
    if a_storage is b_storage:
        return overlap.overlaps(Region.of(a), Region.of(b))
    if a.device != b.device or a_storage.device.type == "meta":
        return False
    return overlap.overlaps(_in_address_space(a), _in_address_space(b))


def storage_of(tensor: torch.Tensor, caller: str) -> torch.UntypedStorage:
    """The memory behind a strided tensor, or a TypeError that says why there is none."""
    if not isinstance(tensor, torch.Tensor):
        hint = "; torch.from_numpy(array) gives one on the same memory" if hasattr(tensor, "__array__") else ""
        raise TypeError(f"{caller} needs a tensor, not {type(tensor).__name__}{hint}")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise TypeError(f"{caller} needs a strided tensor, not a {kind} one; pass its .values()")
    try:
        storage = tensor.untyped_storage()
        if storage.device.type != "meta":
            storage.data_ptr()
    except RuntimeError as error:
        raise TypeError(
            f"{caller} cannot see the memory of this {type(tensor).__name__}: it wraps other tensors, "
            "as those inside torch.func transforms do"
        ) from error
    return storage


def _in_address_space(tensor: torch.Tensor) -> Region:
    # In bytes, since a buffer from elsewhere need not be aligned to its own elements.
    size = tensor.element_size()
    return Region(tensor.data_ptr(), (*tensor.shape, size), (*(stride * size for stride in tensor.stride()), 1), 1)
