"""The state of this process that one test could leave behind for the next. Looking at it loads nothing."""

import gc
import sys
import weakref


def global_state():
    """What torchsan and PyTorch have switched on, by name. It is empty for whichever is not loaded."""
    return _state_of_torchsan() | _state_of_torch()


def changes(before, after):
    """Each part of the state that differs, with both values. What was not loaded before must be off."""
    before = dict.fromkeys(_state_of_torchsan(), 0) | before
    return {name: (before[name], after[name]) for name in before.keys() & after.keys() if before[name] != after[name]}


def has_live_saves():
    """Whether a saved tensor is still watched or protected, which keeps the optimizer's fast path off."""
    training = sys.modules.get("torchsan.trace.training")
    if training is None:
        return False
    for generation in range(3):  # a full collection is slow, and seldom needed
        if training._live_save_token() is not None:
            gc.collect(generation)
    return training._live_save_token() is not None


def forget_live_saves():
    """Turns the fast path on again, whatever graphs are still alive."""
    if training := sys.modules.get("torchsan.trace.training"):
        training._live_save_token = weakref.ref(training.LiveSaveToken())


def _state_of_torchsan():
    if "torchsan.trace.scope" not in sys.modules:
        return {}
    from torchsan.trace import bus, hooks, mode_stack, patch_table, threads, tracer

    return {
        "subscribers": len(bus.subscribers),
        "scopes": len(threads.this_thread.scopes),
        "backward passes": len(threads.in_backward),
        "traced calls": bool(mode_stack.stack()),
        "saved tensor hooks": bool(hooks.top()),
        "tracing of writes": tracer.current().is_on(),
        "patches": bool(patch_table.patches.users),
    }


def _state_of_torch():
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    module, optimizer = sys.modules["torch.nn.modules.module"], sys.modules["torch.optim.optimizer"]
    return {
        "default dtype": torch.get_default_dtype(),
        "default device": (torch._C._get_default_device(), torch.get_default_device()),
        "grad mode": torch.is_grad_enabled(),
        "inference mode": torch.is_inference_mode_enabled(),
        "anomaly mode": torch.is_anomaly_enabled(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "function modes": torch._C._len_torch_function_stack(),
        "dispatch modes": torch._C._len_torch_dispatch_stack(),
        "module hooks": len(module._global_forward_hooks) + len(module._global_forward_pre_hooks),
        "optimizer hooks": len(optimizer._global_optimizer_pre_hooks) + len(optimizer._global_optimizer_post_hooks),
    }
