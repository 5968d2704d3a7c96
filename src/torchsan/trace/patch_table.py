"""Every patch that torchsan makes: its target, its reason, and what follows where a PyTorch lacks the target."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import torch.distributed
from torch.optim import Optimizer

from torchsan.trace import (
    between_windows,
    dispatch_handlers,
    functions,
    hook_stack,
    hooks,
    legacy,
    mode_stack,
    module_patches,
    process_groups,
    storage_patches,
    tensor_refs,
    thread_pools,
    threads,
    tracer,
    training,
    transparency,
)
from torchsan.trace.patching import IfMissing, Patch, Patches

REQUIRED = IfMissing("torchsan cannot run", is_required=True)
_POOL_METHODS = [
    f"multiprocessing.pool:ThreadPool.{name}"
    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
]


def _falls_back(consequence: str) -> IfMissing:
    return IfMissing(consequence)


def _unwatched(consequence: str) -> IfMissing:
    return IfMissing(consequence, is_gap=True)


def _unprotected(writes: str) -> IfMissing:
    return IfMissing(f"{writes} are neither reported nor undone", is_gap=True, weakens_protect=True)


def _uses_kernels() -> bool:
    return tracer.current().name == "fast"


def _optimizer_patches() -> Iterator[Patch]:
    """Whichever optimizers this PyTorch has. Each does its arithmetic in a function that is named like its module."""
    slower = _falls_back("that optimizer's steps are slower")
    for name, module in list(sys.modules.items()):
        function = name.rpartition(".")[2].lstrip("_")
        if name.startswith("torch.optim.") and hasattr(module, function):
            yield Patch(
                f"{name}:{function}", training.updating_weights, "not to trace a step while no save is alive", slower
            )
    for kind in Optimizer.__subclasses__():
        if kind.__module__.startswith("torch.optim.") and hasattr(kind, "_init_group"):
            target = f"{kind.__module__}:{kind.__name__}._init_group"
            yield Patch(target, training.gathering_parameters, "not to trace its questions to each parameter", slower)


TABLE = (
    # Threads and backward passes
    Patch("threading:Thread.start", threads.starting, "to trace the threads that a block starts", REQUIRED),
    *Patch(
        "{}",
        thread_pools.submitting,
        "to trace a task as the code that submits it is traced",
        _unprotected("writes by the tasks of an older thread pool"),
    ).for_each("concurrent.futures:ThreadPoolExecutor.submit", *_POOL_METHODS),
    Patch(
        "torch.autograd:_engine_run_backward",
        training.running_backward,
        "to know when backward runs, and for whom",
        REQUIRED,
    ),
    # Saved tensors
    Patch(
        "torch._C:_autograd._push_saved_tensors_default_hooks",
        transparency.pushing,
        "only the top hooks run, so ours must wrap the user's",
        REQUIRED,
        is_lasting=hook_stack.IS_LISTED,
        stays_between_windows=True,
    ),
    Patch(
        "torch._C:_autograd._pop_saved_tensors_default_hooks",
        transparency.popping,
        "the program means its own hooks, even where ours lie above them",
        REQUIRED,
        is_lasting=hook_stack.IS_LISTED,
        stays_between_windows=True,
    ),
    Patch(
        "torch._C:_autograd._saved_tensors_hooks_disable",
        transparency.disabling,
        "to take our hooks off for torch.func, which refuses any",
        REQUIRED,
        stays_between_windows=True,
    ),
    Patch(
        "torch._C:_autograd._saved_tensors_hooks_enable",
        transparency.enabling,
        "to put them back after it",
        REQUIRED,
        stays_between_windows=True,
    ),
    Patch(
        "torch._C:_autograd.SavedTensor.register_hooks",
        hooks.rehooking,
        "a save takes one pair of hooks, and has ours",
        _falls_back("`register_hooks` on a single saved tensor raises"),
        stays_between_windows=True,
    ),
    Patch(
        "torch.autograd.function:BackwardCFunction.saved_tensors",
        transparency.unpacking,
        "to give a custom Function its very inputs back, also after the block",
        _unwatched("a custom Function's saved tensors lose their attributes"),
        is_lasting=True,
    ),
    *(
        Patch(
            f"torch.autograd.function:{name}",
            wrap,
            "to follow a reentrant checkpoint, and the tensors that a custom Function keeps on its ctx",
            _unprotected("writes to the tensors of reentrant checkpoints and to `ctx` attributes"),
        )
        for name, wrap in (
            ("BackwardCFunction.__init__", functions.constructing_ctx),
            ("FunctionMeta.__getattribute__", functions.looking_up),
        )
    ),
    Patch(
        "torch.autograd.function:_SingleLevelFunction.apply",
        functions.applying,
        "to repeat a custom Function whose save another thread's write has made fail",
        _falls_back("a custom Function may raise while another thread writes to what it saves"),
        when=functions.is_apply_in_python,
    ),
    Patch(
        "torch.autograd.function:FunctionCtx.mark_dirty",
        storage_patches.marking_dirty,
        "it moves a version without a write",
        _falls_back("protect refuses a save that a custom Function has marked dirty"),
    ),
    Patch(
        "torch.utils.checkpoint:_current_user_saved_tensors_hooks",
        transparency.hiding_hooks,
        "selective checkpointing must not take our hooks for the user's",
        _falls_back("nothing is lost: this PyTorch does not ask"),
        stays_between_windows=True,
    ),
    # Writes that bypass the dispatcher
    Patch(
        "torch:Tensor.data",
        storage_patches.assigning_data,
        "`.data =` swaps memory",
        _unprotected("assignments to `.data`"),
    ),
    *(
        Patch(
            f"torch:Tensor.{name}",
            storage_patches.mapping_elements,
            "it writes from Python",
            _unprotected(f"writes by `{name}`"),
        )
        for name in ("apply_", "map_", "map2_")
    ),
    Patch(
        "torch._C:_increment_version",
        storage_patches.incrementing_version,
        "compiled code declares its writes here",
        _unwatched("writes by compiled code get no line, and protect refuses them"),
    ),
    Patch(
        "torch:UntypedStorage.resize_",
        storage_patches.resizing,
        "sharded training frees and refills storages",
        _unprotected("refills of a freed storage"),
    ),
    *Patch(
        "torch:UntypedStorage.{}",
        storage_patches.slicing,
        "it reaches the bytes directly",
        _unprotected("some writes through a storage object"),
    ).for_each("__getitem__", "_byteswap"),
    # Memory that other libraries can write
    Patch("torch:Tensor.numpy", storage_patches.exporting, "NumPy gets the memory", _unprotected("writes by NumPy")),
    *Patch(
        "{}", storage_patches.exporting, "another library gets the memory", _unprotected("writes through DLPack")
    ).for_each("torch:Tensor.__dlpack__", "torch:to_dlpack", "torch.utils.dlpack:to_dlpack"),
    Patch(
        "torch:Tensor.__cuda_array_interface__",
        storage_patches.exporting_cuda_array,
        "CuPy or numba gets the memory",
        _unprotected("writes by CuPy and numba"),
    ),
    Patch(
        "torch:Tensor.data_ptr",
        storage_patches.taking_pointer,
        "Triton and ctypes write through the address",
        _unprotected("writes by Triton and ctypes"),
    ),
    Patch(
        "torch:UntypedStorage.data_ptr",
        storage_patches.taking_storage_pointer,
        "the same, for the address of a storage",
        _unprotected("writes through the address of a storage"),
    ),
    *Patch(
        "torch:UntypedStorage.{}",
        storage_patches.sharing,
        "another process gets the memory",
        _unprotected("writes by other processes"),
    ).for_each("_share_fd_cpu_", "_share_filename_cpu_", "_share_cuda_"),
    *Patch(
        "{}",
        storage_patches.importing,
        "another library keeps the memory",
        _unwatched("some writes by the library that a tensor came from are not reported"),
        stays_between_windows=True,  # torch.compile knows `from_numpy` by the object that it found at its import
    ).for_each("torch:from_numpy", "torch:from_dlpack", "torch.utils.dlpack:from_dlpack"),
    Patch(
        "torch._C:_construct_storage_from_data_pointer",
        storage_patches.constructing_storage,
        "the outputs of CUDA graphs look like another library's memory",
        _falls_back("protect copies the outputs of CUDA graphs when they are saved"),
    ),
    # The function mode
    Patch(
        "torch.overrides:_pop_mode_temporarily",
        mode_stack.popping_mode,
        "to hand a call to the mode more quickly",
        _falls_back("functions such as `F.relu` are a little slower"),
    ),
    # Calls that no function mode sees
    Patch(
        "torch:Tensor.__init__",
        storage_patches.constructing_tensor,
        "to see `Tensor(...)` and `Parameter(...)`",
        _unwatched("bugs in `Tensor(...)` and `Parameter(...)` are not found"),
    ),
    Patch(
        "torch.autograd.variable:VariableMeta.__call__",
        legacy.wrapping,
        "to see `Variable(...)`",
        _unwatched("bugs in `Variable(...)` are not found"),
    ),
    *Patch(
        "{}:FloatTensor",
        legacy.Lookups,
        "to see `FloatTensor(...)` and the other typed constructors",
        _unwatched("bugs in `FloatTensor(...)` and its like are not found"),
        changes_owner=True,
    ).for_each("torch", "torch.cuda"),
    Patch(
        "torch.nn:Module.__init__",
        training.constructing_module,
        "to show and edit the line that built a layer",
        _unwatched("the line that gave a layer `inplace=True` is neither shown nor edited"),
    ),
    *Patch(
        "torch.nn:Module.{}",
        training.registering_hook,
        "a hook may keep a layer's output",
        _unwatched("aliased-snapshot is not found in what a hook keeps"),
    ).for_each("register_forward_hook", "register_forward_pre_hook"),
    Patch(
        "torch.utils:weakref",
        tensor_refs.without_our_references,
        "`swap_tensors` refuses a tensor that has a weak reference",
        _falls_back("`swap_tensors` may refuse a tensor that torchsan follows"),
        stays_between_windows=True,
    ),
    # Tied parameters
    Patch(
        "torch.nn:Module.register_parameter",
        module_patches.registering_parameter,
        "an assignment makes a tie, or ends one on purpose",
        _falls_back("a broken tie is reported without the line that made it"),
    ),
    Patch(
        "torch.nn:Module._apply",
        module_patches.replacing_parameters,
        "a conversion may give a module other parameters",
        _unwatched("ties that `to` and `to_empty` break are not found"),
    ),
    Patch(
        "torch.nn:Module.load_state_dict",
        module_patches.loading_parameters,
        "`assign=True` gives a module other parameters",
        _unwatched("ties that `load_state_dict` breaks are not found"),
    ),
    Patch(
        "torch.nn:Parameter.__deepcopy__",
        module_patches.copying_parameter,
        "it gives each parameter memory of its own",
        _unwatched("ties that `deepcopy` breaks are not found"),
    ),
    *Patch(
        "torch.serialization:{}",
        training.saving,
        "to see what `torch.save` writes",
        _unwatched("retained-storage is not found in saved files"),
    ).for_each("_save", "_legacy_save"),
    # Optimizers
    Patch(
        "torch.optim:Optimizer._optimizer_step_code",
        training.stepping,
        "PyTorch calls it at the end of every step",
        _unwatched("optimizer steps are not seen, so stale-weights, detached-copy and aliased-snapshot miss bugs"),
    ),
    *Patch(
        "torch.optim:Optimizer.{}",
        training.copying_state,
        "it shares the optimizer's own tensors",
        _unwatched("aliased-snapshot is not found in an optimizer's state"),
    ).for_each("state_dict", "load_state_dict"),
    Patch(
        "torch.optim:Optimizer.add_param_group",
        training.copying_state,
        "a new optimizer may begin a new training loop",
        _falls_back("the first step of a later training loop is not studied"),
    ),
    Patch(
        "torch.optim:Optimizer.zero_grad",
        training.clearing_gradients,
        "not to trace its look at each gradient, and to see the line that clears them",
        _falls_back("a step is a little slower, and a flow lacks the line that clears a gradient"),
    ),
    Patch(
        "torch.nn:Module.zero_grad",
        training.clearing_module_gradients,
        "to see the line that clears the gradients",
        _falls_back("a flow lacks the line that clears a gradient"),
    ),
    *_optimizer_patches(),
    # The fast way of tracing
    Patch(
        "torch._ops:_get_packet",
        storage_patches.looking_up_operator,
        "to give a kernel to an operator that is defined inside the block",
        _unprotected("writes by operators that are defined inside the block"),
        when=_uses_kernels,
    ),
    Patch(
        "torch._ops:_compute_keyset",
        transparency.hiding_dispatch_key,
        "operators that are dispatched in Python do not fall through our key",
        _unwatched(f"`torch.cond` and its like may raise unless {tracer.VARIABLE}=portable is set"),
        when=_uses_kernels,
        stays_between_windows=True,
    ),
    *Patch(
        "{}.__torch_dispatch__",
        dispatch_handlers.Handlers,
        "PyTorch switches our key off inside the handlers of its subclasses",
        _unprotected("writes that a `__torch_dispatch__` makes of its own accord"),
        when=lambda: getattr(tracer.current(), "is_off_in_handlers", False),
        changes_owner=True,
    ).for_each("torch:Tensor", "torch.utils._python_dispatch:TorchDispatchMode"),
    # So that the program notices nothing
    Patch(
        "torch:Tensor.__new__",
        transparency.SubclassConstructor,
        "a subclass's constructor raises under a dispatch mode",
        _unwatched("the constructors of tensor subclasses may raise"),
        when=lambda: not _uses_kernels(),
        stays_between_windows=True,
    ),
    *Patch(
        "torch._C:{}.__call__",
        transparency.running_script,
        "an error in TorchScript would quote our frames",
        _falls_back("an error in TorchScript, if there is any, quotes torchsan's frames"),
    ).for_each("ScriptFunction", "ScriptMethod"),
    Patch(
        "torch.overrides:has_torch_function",
        transparency.hiding_call_mode,
        "attention layers leave their fast paths under a function mode",
        _unwatched("attention layers may give other numbers in evaluation"),
        stays_between_windows=True,
    ),
    Patch(
        "torch.distributed:destroy_process_group",
        process_groups.outliving_groups,
        "with saved-tensor hooks on, it can hang with gloo",
        _falls_back("a job that uses gloo may hang at its end"),
        when=torch.distributed.is_available,
        stays_between_windows=True,
    ),
    Patch(
        "warnings:_showwarnmsg",
        transparency.relocating_warnings,
        "a warning would name our frame as its place",
        _falls_back("PyTorch's warnings name a line of torchsan"),
        stays_between_windows=True,
    ),
)

patches = Patches(TABLE)

# These are on from the start of a sampled run to its end.
SAMPLING_TABLE = (
    Patch(
        "torch.autograd:_engine_run_backward",
        between_windows.counting_backward,
        "to count the steps between windows too",
        REQUIRED,
    ),
    *Patch(
        "torch.optim:Optimizer.{}", between_windows.noting_optimizer, "a window must know the older ones", REQUIRED
    ).for_each("add_param_group", "__setstate__"),
    Patch(
        "torch:inference_mode.__exit__",
        between_windows.leaving_inference_mode,
        "a window may open or close inside it",
        REQUIRED,
        when=_uses_kernels,
    ),
)

sampling_patches = Patches(SAMPLING_TABLE)
