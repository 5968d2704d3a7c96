"""The fast way of tracing writes: it costs the operators that do not write nothing.

Each operator that writes gets a Python kernel on a dispatch key that PyTorch leaves unused; all other operators fall
through that key. The key is on only in threads that are being traced.

A write must be emitted after autograd has saved the operator's own inputs, since `h.mul_(h)` saves what it overwrites.
A key below autograd gives that for nothing. Where PyTorch has no such key to spare, the kernels lie above autograd, and
hand the writes that autograd records to a dispatch mode that is on for that one operator.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import is_grad_enabled

from torchsan.trace import faults
from torchsan.trace.dispatch_mode import WriteMode, call_under
from torchsan.trace.private import C, is_in_forward_mode, never_compiled, no_torch_function
from torchsan.trace.support import UnsupportedTorch, find
from torchsan.trace.wrapped_numbers import taking_numbers
from torchsan.trace.write_operators import WritingOperator, may_write

KEY_NAMES = ("Fake", "DeferredInit")
"""The keys to try, best first."""

# Below a key above autograd, these unwrap the tensors that a kernel there would see.
_WRAPPING_KEYS = (
    "FuncTorchGradWrapper",
    "FuncTorchBatched",
    "FuncTorchDynamicLayerBackMode",
    "Batched",
    "Functionalize",
    "Python",
)
_BACKEND_KEYS = ("CPU", "CUDA", "CompositeExplicitAutograd")
_METHODS = frozenset({"aten::copy_", "aten::fill_.Scalar", "aten::zero_"})
"""The commonest writes by far. Their methods parse arguments faster than their operators do."""
_SET_EXCLUDED = "_C._dispatch_tls_set_dispatch_key_excluded"
_set_excluded = find(_SET_EXCLUDED)


def _lies_above(key: Any, name: str) -> bool:
    return bool((C.DispatchKeySet(key) | C.DispatchKeySet(C._dispatch_key_parse(name))).highestPriorityTypeId() == key)


class KernelTracer:
    """A `WriteTracer` on one dispatch key. Its kernels stay registered for good, and are idle while the key is off."""

    name = "fast"
    own_modes = 0

    def __init__(self, key_name: str) -> None:
        if _set_excluded is None:
            raise UnsupportedTorch(f"torch.{_SET_EXCLUDED} is missing")
        self._key = C._dispatch_key_parse(key_name)
        if C._dispatch_has_backend_fallback(self._key):
            raise UnsupportedTorch(f"something else already uses the {key_name} dispatch key")
        self.keys = C.DispatchKeySet(self._key)
        self.untraced: Callable[[], Any] = partial(C._ExcludeDispatchKeyGuard, self.keys)
        self.traced_again: Callable[[], Any] = partial(C._SetExcludeDispatchKeyGuard, self._key, False)
        self.is_off_in_handlers = _lies_above(self._key, "Python")
        self._is_above_autograd = _lies_above(self._key, "ADInplaceOrView")
        self.method = f"kernels on the {key_name} dispatch key"
        self._libraries = {"_": torch.library.Library("_", "IMPL")}
        self._libraries["_"].fallback(torch.library.fallthrough_kernel, key_name)
        self._registered: set[tuple[str, str]] = set()
        self._looked_up: dict[str, int] = {}
        self._register(C._jit_get_all_schemas())

    def is_on(self) -> bool:
        return bool(C._dispatch_tls_is_dispatch_key_included(self._key))

    def start(self) -> None:
        C._dispatch_tls_set_dispatch_key_included(self._key, True)

    def stop(self) -> None:
        C._dispatch_tls_set_dispatch_key_included(self._key, False)

    def register_new(self) -> None:
        # Listing all operators takes longer than a small training step. One that was called has been looked up.
        for namespace in torch.ops:
            names = getattr(vars(torch.ops).get(namespace), "_dir", None)
            if not isinstance(names, list):  # unittest's `assertWarns` leaves a dictionary in each module, for one
                continue
            for name in names[self._looked_up.get(namespace, 0) :]:
                self.register(f"{namespace}::{name}")
            self._looked_up[namespace] = len(names)

    def register(self, name: str) -> None:
        self._register(C._jit_get_schemas_for_operator(name))

    def _register(self, schemas: list[Any]) -> None:
        for schema in filter(may_write, schemas):
            identity = schema.name, schema.overload_name
            if identity not in self._registered:
                self._registered.add(identity)
                kernel = _Kernel(schema, self._key)
                if kernel.operator.targets and C._dispatch_has_kernel(kernel.full_name):
                    self._add(kernel)

    def _add(self, kernel: _Kernel) -> None:
        if self._is_above_autograd and kernel.is_made_of_other_operators():
            return  # which say more exactly what is written
        namespace, _, name = kernel.full_name.partition("::")
        if namespace not in self._libraries:
            self._libraries[namespace] = torch.library.Library(namespace, "IMPL")
        function = kernel.above_autograd if self._is_above_autograd else kernel.below_autograd
        library: Any = self._libraries[namespace].m
        with warnings.catch_warnings(action="ignore"):  # of replacing the kernel, where an operator is defined anew
            library.impl(name, self._key, function, self._is_above_autograd)


class _Kernel:
    """The Python kernel that is registered for one writing operator."""

    def __init__(self, schema: Any, key: Any) -> None:
        self.full_name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        self.operator = WritingOperator(schema, partial(self._has_kernel, "ADInplaceOrView"))
        self._schema, self._key = schema, key

    def _has_kernel(self, key_name: str) -> bool:
        return bool(C._dispatch_has_kernel_for_dispatch_key(self.full_name, key_name))

    def is_made_of_other_operators(self) -> bool:
        is_composite = self.operator.namespace == "aten" and self._has_kernel("CompositeImplicitAutograd")
        return is_composite and not any(map(self._has_kernel, _BACKEND_KEYS))

    @never_compiled
    def below_autograd(self, *args: Any, **kwargs: Any) -> Any:
        try:
            _set_excluded(self._key, True)  # which is quicker than a guard
            with no_torch_function():
                try:
                    is_ignored = self.operator.counts_unwatched(args, kwargs)
                except Exception as error:
                    faults.report(error)
                    is_ignored = False
                if is_ignored:
                    return self._call(*args, **kwargs)
                return self.operator.run(self._call, args, kwargs, is_below_autograd=True)
        finally:
            _set_excluded(self._key, False)

    @never_compiled
    def above_autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            _set_excluded(self._key, True)
            with no_torch_function():
                try:
                    is_recorded = is_grad_enabled() and _requires_grad((*args, *kwargs.values()) if kwargs else args)
                    needs_mode = is_recorded or is_in_forward_mode() or _has_wrappers(keys)
                    is_ignored = not needs_mode and self.operator.counts_unwatched(args, kwargs)
                except Exception as error:
                    faults.report(error)
                    needs_mode, is_ignored = True, False
                if is_ignored:
                    return self._call(*args, **kwargs)
                if needs_mode:
                    return call_under(_MODE, self._call, args, kwargs)
                return self.operator.run(self._call, args, kwargs, is_below_autograd=False)
        finally:
            _set_excluded(self._key, False)

    @cached_property
    def _call(self) -> Callable[..., Any]:
        if self.full_name in _METHODS:
            return cast(Callable[..., Any], getattr(C.TensorBase, self.operator.name))
        return taking_numbers(C._get_operation_overload(self._schema.name, self._schema.overload_name)[0], self._schema)


_MODE = WriteMode()  # type: ignore[no-untyped-call]
_wrapping: dict[int, bool] = {}


def _has_wrappers(keys: Any) -> bool:
    bits = keys.raw_repr()
    if bits not in _wrapping:
        _wrapping[bits] = any(keys.has(C._dispatch_key_parse(name)) for name in _WRAPPING_KEYS)
    return _wrapping[bits]


def _requires_grad(arguments: Iterable[Any]) -> bool:
    """Whether an operator's arguments hold a tensor that does. It runs for every write, so it is a plain loop."""
    for each in arguments:
        if _requires_grad(each) if type(each) is list else getattr(each, "requires_grad", False):
            return True
    return False
