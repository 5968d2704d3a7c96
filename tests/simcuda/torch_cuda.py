"""The parts of `torch.cuda` that a CPU-only build lacks, written with `torch.accelerator`."""

import ctypes
from types import SimpleNamespace

import torch

from simcuda.loading import native

PROPERTIES = SimpleNamespace(
    name="simcuda",
    major=8,
    minor=0,
    total_memory=2**34,
    multi_processor_count=1,
    memory_clock_rate=1_000_000,
    memory_bus_width=256,
)


def _index(device=None):
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return native().get_device() if index is None else index


class Stream(torch.Stream):
    def __new__(cls, device=None, priority=0, **identity):
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("cuda", _index(device)), priority=priority)

    @property
    def cuda_stream(self):
        return self.stream_id and self.stream_id + 2  # DLPack reserves 1 and 2


class Event(torch.Event):
    def __new__(cls, enable_timing=False, blocking=False, interprocess=False, external=False):
        return super().__new__(cls, "cuda", enable_timing=enable_timing)


def _stream_with_id(stream_id, device):
    return Stream(stream_id=stream_id, device_index=_index(device), device_type=int(torch.autograd.DeviceType.CUDA))


def _current_stream(device=None):
    return _stream_with_id(torch.accelerator.current_stream(_index(device)).stream_id, device)


def _set_device(device):
    if _index(device) >= 0:
        torch.accelerator.set_device_index(_index(device))


def _exchange_device(index):
    if index < 0:
        return -1
    old = native().get_device()
    _set_device(index)
    return old


def _initialize():
    torch.cuda._initialized = True


def _patch_storages():
    original = torch.UntypedStorage.__new__

    def construct(cls, *args, **kwargs):
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "cuda":
            return original(cls, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            return torch.empty(args[0] if args else 0, dtype=torch.uint8, device=device).untyped_storage()

    def resize_(self, size):
        if self.device.type != "cuda":
            return torch._C.StorageBase.resize_(self, size)
        assert not (size and self.nbytes()), "the stand-in only frees a storage, or grows a freed one"
        self._swap_data_ptr_(torch.UntypedStorage(size, device=self.device))
        return self

    torch.UntypedStorage.__new__, torch.UntypedStorage.resize_ = construct, resize_


def _enable_legacy_types():
    """Let `torch.cuda.FloatTensor` and the like be called, and be made the default type.

    A CPU-only build refuses a type whose `is_cuda` flag is set. PyTensorType has `is_cuda`, `is_xpu`, then its name.
    """
    for kind in torch._tensor_classes:
        if kind.is_cuda and not kind.is_sparse:
            tp_name = ctypes.c_void_p.from_address(id(kind) + object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t))
            ctypes.c_bool.from_address(tp_name.value - 2).value = False
            assert not kind.is_cuda, "the layout of PyTensorType has changed"


def _scatter(tensor, devices, chunk_sizes, dim, streams):
    chunks = tensor.split(chunk_sizes, dim) if chunk_sizes else tensor.chunk(len(devices), dim)
    moved = []
    for chunk, index, stream in zip(chunks, devices, streams or [None] * len(devices), strict=False):
        with torch.cuda.stream(stream):
            moved.append(chunk.to(index, non_blocking=True))
    return moved


def _gather(tensors, dim, index):
    return torch.cat([each.to("cpu" if index == -1 else _index(index)) for each in tensors], dim)


def _broadcast_coalesced(tensors, devices, buffer_size):
    return [[each.to(index) for each in tensors] for index in devices]


def patch():
    library = native()
    vars(torch.cuda).update(
        is_available=lambda: True,
        init=_initialize,
        _lazy_init=_initialize,
        device_count=lambda: library.device_count(),
        current_device=lambda: library.get_device(),
        set_device=_set_device,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=lambda index: _exchange_device(index),  # Dynamo needs two distinct functions
        get_device_properties=lambda device=None: PROPERTIES,
        is_bf16_supported=lambda including_emulation=True: True,
        Stream=Stream,
        Event=Event,
        current_stream=_current_stream,
        default_stream=lambda device=None: _stream_with_id(0, device),
        set_stream=lambda stream: torch.accelerator.set_stream(stream),
        synchronize=lambda device=None: torch.accelerator.synchronize(_index(device)),
        is_current_stream_capturing=lambda: bool(library.is_capturing()),
        # The devices draw from the CPU's generator, which `torch.manual_seed` seeds.
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda new_state, device=None: torch.set_rng_state(new_state),
        empty_cache=lambda: None,
        memory_allocated=lambda device=None: library.live_bytes(),
        max_memory_allocated=lambda device=None: library.peak_bytes(),
        reset_peak_memory_stats=lambda device=None: library.reset_peak_bytes(),
    )
    for name in "get_rng_state", "set_rng_state":  # get_rng_state_all and set_rng_state_all look them up there
        setattr(torch.cuda.random, name, getattr(torch.cuda, name))
    torch.cuda.random.device_count = torch.cuda.device_count
    vars(torch._C).update(
        _cuda_getDevice=lambda: library.get_device(),
        _scatter=_scatter,
        _gather=_gather,
        _broadcast_coalesced=_broadcast_coalesced,
    )
    _enable_legacy_types()
    _patch_storages()
