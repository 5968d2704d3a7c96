"""Remembers where each parameter and each optimizer was made, and what has been done with the parameter since."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter
from torchsan.checks.calls import ALLOCATING
from torchsan.checks.contributions import Contributions
from torchsan.checks.gradients import state_of
from torchsan.checks.new_values import makes_new_values
from torchsan.trace import situations, torch_frames
from torchsan.trace.context import is_in_module_call
from torchsan.trace.events import Backward, Call, tensors_in
from torchsan.trace.listeners import EVERY_TIME, FIRST_CALLS, Interest, Listener
from torchsan.trace.sites import CallSite, Instruction, frames, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef

_MOST_REPEATS = 16
"""A line that makes parameters is followed between so many different pairs of backward calls."""
_FILLING = frozenset({"copy_", "__setitem__", "data="})
_SETTING_TO_A_CONSTANT = frozenset({"fill_", "zero_", "constant_"})
_TAKING_THE_GRADIENT = frozenset({"grad", "register_hook", "register_post_accumulate_grad_hook"})
_FACTORIES = ALLOCATING | {"randn", "rand", "zeros", "ones", "full", "tensor", "requires_grad_", "Variable"}


@dataclass(eq=False)
class Origin:
    """Where a parameter was made. A constructor's plain tensor with `requires_grad=True` has one too."""

    leaf: TensorRef[Tensor]
    site: CallSite
    stack: tuple[Instruction, ...]
    """Where each of the user's running functions was, innermost first."""
    order: int
    """Parameters and optimizers that were made later have higher numbers."""
    is_in_forward: bool = False
    is_loaded: bool = False
    """Whether its values come from elsewhere, and not from an initialisation."""
    is_constant: bool = False
    """Whether it has been filled with one number, as the kernel of a fixed filter may be."""
    is_tended: bool = False
    """Whether an optimizer has held it, or the program has taken its gradient."""
    fills: int = 0
    """How often it has been given other values or other memory."""
    state_at_pause: object = None

    @property
    def is_in_constructor(self) -> bool:
        """Whether a layer or a library made it, and not the training code itself."""
        return self.site.library is not None or any(each.code.co_name == "__init__" for each in self.stack[:2])


@dataclass(eq=False)
class OptimizerOrigin:
    """Where an optimizer got its first parameters."""

    instance: weakref.ref[Any]
    stack: tuple[Instruction, ...]
    order: int
    last_gradients: dict[int, int] = field(default_factory=dict)
    """By the id of a parameter, when it was last seen to get a gradient. Times compare with `order`."""
    last_step: int = -1

    def starves(self, parameter_id: int, since: int) -> bool:
        """Whether it has stepped since then, while that parameter has got no gradient."""
        return self.last_step > since > self.last_gradients.get(parameter_id, -1)

    def parameters(self) -> list[Tensor]:
        optimizer = self.instance()
        return [each for group in optimizer.param_groups for each in group["params"]] if optimizer else []


class Origins(Check):
    """Keeps an `Origin` for each parameter that is made while it watches. It reports nothing itself.

    What is done to parameters is followed from each new one, and while gradients are. One that is written in a pause
    counts as loaded.
    """

    needs = (Contributions,)
    after_call_names = frozenset({"Parameter", "Optimizer.add_param_group"})

    def __init__(self, reporter: Reporter, contributions: Contributions) -> None:
        super().__init__(reporter)
        self._contributions = contributions
        self.optimizers: dict[int, OptimizerOrigin] = {}
        self._origins: dict[int, Origin] = {}
        self._order = itertools.count()
        self._backwards = 0
        self._repeats: dict[Instruction, set[int]] = {}
        """For each line that makes parameters, the counts of backward calls at which it has run."""
        self._plain_leaves, self._uses = _PlainLeaves(self), _Uses(self)
        self._is_paused = True

    def start(self) -> None:
        super().start()
        self._plain_leaves.subscribe()

    def stop(self) -> None:
        super().stop()
        self._plain_leaves.unsubscribe()
        self._uses.unsubscribe()

    def _pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self._uses.unsubscribe()
            for origin in list(self._origins.values()):
                origin.state_at_pause = _state_of(origin)
                if (record := _record_of(origin)) is not None:
                    record.call_listeners -= {self._uses}

    def _resume(self) -> None:
        if self._is_paused and self.is_active:
            self._is_paused = False
            self._uses.subscribe()
            for origin in list(self._origins.values()):
                origin.is_loaded |= origin.state_at_pause != _state_of(origin)
                if (record := _record_of(origin)) is not None:
                    record.call_listeners |= {self._uses}

    def note_gradients(self, optimizer: OptimizerOrigin, parameter_ids: Iterable[int]) -> None:
        optimizer.last_gradients |= dict.fromkeys(parameter_ids, next(self._order))

    def note_step(self, optimizer: OptimizerOrigin) -> None:
        optimizer.last_step = next(self._order)

    def of(self, leaf: object) -> Origin | None:
        return self._origins.get(id(leaf))

    def may_be_pretrained(self, leaf: Tensor) -> bool:
        """True for a parameter that was loaded, copied or made from data, or is older than the watching."""
        origin = self.of(leaf)
        if origin is None or not isinstance(leaf, Parameter):
            return isinstance(leaf, Parameter)
        if origin.is_loaded or (self._is_paused and origin.state_at_pause != _state_of(origin)):
            return True
        return not makes_new_values(origin.site.library or origin.site.instruction)

    def of_optimizer(self, optimizer: Any) -> OptimizerOrigin:
        """One that is older than the watching, or was unpickled, is taken to be made when it is first asked for."""
        known, key = self.optimizers, id(optimizer)
        if key not in known:
            instance = weakref.ref(optimizer, lambda _: known.pop(key, None))
            known[key] = OptimizerOrigin(instance, tuple(user_stack()), next(self._order))
        return known[key]

    def tend(self, leaves: Iterable[object]) -> None:
        for origin in filter(None, map(self.of, leaves)):
            origin.is_tended = True

    def after_call(self, call: Call) -> None:
        if call.name == "Parameter":
            self.add(call.result, call.site)
        else:
            self.of_optimizer(call.receiver)
            self.tend(tensors_in(call.argument(1, "param_group").get("params")))

    def add(self, leaf: Tensor, site: CallSite) -> None:
        repeats = self._repeats.setdefault(site.instruction, set())
        if len(repeats) >= _MOST_REPEATS:
            return
        repeats.add(self._backwards)
        self._resume()
        origins, key = self._origins, id(leaf)
        reference = TensorRef(leaf, lambda _: origins.pop(key, None))
        origin = origins[key] = Origin(reference, site, tuple(user_stack()), next(self._order))
        origin.is_in_forward = bool(self.optimizers) and is_in_module_call(frames())
        # Outside a constructor, a library makes parameters to load, unpickle or convert them.
        origin.is_loaded = site.library is not None and site.library.code.co_name != "__init__"
        self._mark_storage(leaf, origin)

    def _mark_storage(self, leaf: Tensor, origin: Origin) -> None:
        """So that a write through `.data` or a view finds it."""
        if (record := record_of(leaf)) is not None:
            record.listener_state[self] = weakref.ref(origin)
            record.call_listeners |= {self._uses}

    def note_fill(self, call: Call) -> None:
        target = call.receiver
        if not isinstance(target, Tensor) or not isinstance(call.args[-1] if call.args else None, Tensor):
            return
        origin = self.of(target) if call.name == "data=" else self._behind(target)
        if origin is None:
            return
        origin.fills += 1
        if call.name == "data=":
            self._mark_storage(target, origin)
        if not origin.is_loaded and not torch_frames.is_converting(call.site):
            origin.is_loaded = not torch_frames.is_initializing()

    def note_constant(self, target: object) -> None:
        if isinstance(target, Tensor) and (origin := self._behind(target)) and (leaf := origin.leaf.get()) is not None:
            origin.is_constant |= target.numel() == leaf.numel()

    def _behind(self, tensor: Tensor) -> Origin | None:
        """That of a parameter, for itself, for its `.data` and for its views."""
        record = existing_record(tensor)
        reference = record.listener_state.get(self) if record else None
        return self.of(tensor) or (reference() if reference else None)

    def after_parameter_deepcopy(self, original: Parameter, memo: dict[int, Any]) -> None:
        source = self.of(original)
        if copy := self.of(memo.get(id(original))):
            copy.is_loaded = source is None or source.is_loaded or source.is_tended

    def before_backward(self, backward: Backward) -> None:
        self._backwards += 1
        if not backward.accumulates and backward.is_outermost and not self._is_paused:
            self.tend(backward.inputs)

    def after_backward(self, backward: Backward) -> None:
        if self._contributions.is_studying:
            self._resume()
        else:
            self._pause()


def _record_of(origin: Origin) -> StorageRecord | None:
    leaf = origin.leaf.get()
    return None if leaf is None else existing_record(leaf)


def _state_of(origin: Origin) -> object:
    leaf = origin.leaf.get()
    return None if leaf is None else (state_of(leaf), id(existing_record(leaf)))


class _Part(Listener):
    """Listens for `Origins`, to calls that it does not want everywhere or always."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins

    def on_fault(self, error: Exception) -> None:
        self._origins.on_fault(error)


class _Uses(_Part):
    """Notes which parameters get other values, and whose gradients the program takes."""

    after_call_names = _FILLING | _SETTING_TO_A_CONSTANT | _TAKING_THE_GRADIENT

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name in _TAKING_THE_GRADIENT:
            return EVERY_TIME if site.is_direct else None
        # It also follows the storages of parameters, for the writes through `.data`.
        return EVERY_TIME if name == "data=" else Interest(FIRST_CALLS, situations.REQUIRES_GRAD)

    def after_call(self, call: Call) -> None:
        if call.name in _FILLING:
            self._origins.note_fill(call)
        elif call.name in _SETTING_TO_A_CONSTANT:
            self._origins.note_constant(call.argument(0, "tensor"))
        elif call.site.is_direct:
            self._origins.tend(call.args[:1])


class _PlainLeaves(_Part):
    """Gives an `Origin` to each tensor that a constructor makes with `requires_grad=True`."""

    after_call_names = _FACTORIES

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return EVERY_TIME if site.code.co_name == "__init__" and site.is_direct else None

    def after_call(self, call: Call) -> None:
        made = call.result
        if type(made) is Tensor and made.requires_grad and made.is_leaf and self._origins.of(made) is None:
            self._origins.add(made, call.site)
