"""Sorts suspects by why no optimizer holds them, and says how sure it is that this is a mistake."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor
from torch.nn import Module, Parameter

from torchsan.checks.parameter_histories import OptimizerOrigin, Origin, Origins
from torchsan.kinds.orphaned_parameter import Facts
from torchsan.kinds.orphaned_parameter.modules import Attribute, ModuleIndex
from torchsan.kinds.orphaned_parameter.suspects import Series, Suspect
from torchsan.syntax.nodes import callee_of, parent_of
from torchsan.syntax.running import node_of
from torchsan.trace.sites import Instruction

_RANDOM = frozenset({"randn", "rand", "normal", "empty"})
_TAKING_SIZES_OR_DATA = frozenset({"Tensor", "FloatTensor"})


@dataclass
class Orphans:
    """Suspects that have one cause, and so get one report."""

    suspects: list[Suspect]
    facts: Facts
    optimizer: OptimizerOrigin
    """The one that was probably meant to hold them."""
    is_hint: bool = False
    made_at: Instruction | None = None
    """Where to report them, if that is not the innermost call that made them all."""
    replaced: frozenset[int] = frozenset()
    """The ids of the optimizer's parameters in whose place they are used."""
    whole_class: str | None = None
    """The class of the module, if they are all its parameters."""

    @property
    def still_hold(self) -> bool:
        since = _first_made(self.suspects)
        are_replaced = all(self.optimizer.starves(each, since) for each in self.replaced)
        return are_replaced and all(each.is_untouched for each in self.suspects)


def remade(series: Series) -> Orphans | None:
    """Random weights that are new in each step may augment the input. Behind trained weights they are only noise."""
    suspects, last = series.suspects, series.suspects[-1].origin
    if series.optimizer is None or any(each.origin.is_loaded for each in suspects):
        return None
    if any(each.origin.is_constant and len(each.shape) > 1 for each in suspects):  # a fixed filter
        return None
    if last.site.library is None:
        is_random = any(map(_is_random, ast.walk(node_of(last.site) or ast.Pass())))
    else:
        is_random = any(len(each.shape) > 1 for each in suspects)
    is_sure = is_random and any(each.follows for each in suspects)
    if not is_sure and not (last.is_in_forward and (is_random or last.site.library)):
        return None
    return Orphans(suspects, Facts(cause="remade"), series.optimizer, is_hint=not is_sure)


def _is_random(node: ast.AST) -> bool:
    """`torch.Tensor(3, 3)` waits for an initialisation, and `torch.Tensor(kernel)` has its values."""
    return callee_of(node) in _RANDOM or (
        callee_of(node) in _TAKING_SIZES_OR_DATA and len(getattr(node, "args", ())) > 1
    )


def _first_made(suspects: Iterable[Suspect]) -> int:
    return min(each.origin.order for each in suspects)


def _trainable(optimizer: OptimizerOrigin) -> list[Tensor]:
    return [each for each in optimizer.parameters() if each.requires_grad]


class Causes:
    """Explains suspects that live on from step to step. It holds the program's modules, so it must not be kept."""

    def __init__(self, origins: Origins) -> None:
        self._origins, self._index = origins, ModuleIndex()
        self._trained_by: dict[int, OptimizerOrigin] = {}
        """For each outermost module, an optimizer that has stepped and holds some of it."""
        self._optimizers = [each for each in origins.optimizers.values() if each.last_step >= 0]
        for optimizer in self._optimizers:
            self._trained_by |= {id(self._index.root_of(each)): optimizer for each in optimizer.parameters()}

    def explain(self, leaves: dict[Suspect, Tensor]) -> Iterator[Orphans]:
        by_holder: defaultdict[tuple[int, str], dict[Suspect, Tensor]] = defaultdict(dict)
        for suspect, leaf in leaves.items():
            attribute = self._index.attribute_with(leaf)
            key = (id(attribute.module), attribute.name) if attribute else (id(self._index.root_of(leaf)), "")
            by_holder[key][suspect] = leaf
        for group in by_holder.values():
            leaf = next(iter(group.values()))
            attribute, root = self._index.attribute_with(leaf), self._index.root_of(leaf)
            found = self._unregistered(group, attribute) if attribute else self._late(group, root)
            if found := found or self._left_out(group, root):
                yield found

    def _unregistered(self, group: dict[Suspect, Tensor], attribute: Attribute) -> Orphans | None:
        suspects = [each for each in group if not each.origin.is_loaded]
        optimizer = self._trained_by.get(id(self._index.root_of(attribute.module)))
        if not suspects or optimizer is None:
            return None
        first, value = min((each.origin for each in suspects), key=lambda each: each.order), attribute.value
        made_at = next(filter(attribute.is_set_up_by, first.stack), None)
        if issubclass(type(value), Tensor):
            facts = Facts(cause="converted", attribute=attribute.name)
            is_parameter = isinstance(group[suspects[0]], Parameter)
            return Orphans(suspects, facts, optimizer, not is_parameter, made_at) if made_at else None
        facts = Facts(cause="container", attribute=attribute.name)
        if container := attribute.container_class():
            facts["container"] = container
        # `self.teacher = [network]` is how a module keeps another out of its own parameters.
        node = node_of(made_at) if made_at else None
        is_hidden = len(value) == 1 and node is not None and isinstance(parent_of(node), ast.List | ast.Tuple)
        are_parameters = all(isinstance(group[each], Parameter) for each in suspects)
        if made_at is None and len(value) == 1:
            return None
        return Orphans(suspects, facts, optimizer, made_at is None or is_hidden or not are_parameters, made_at)

    def _late(self, group: dict[Suspect, Tensor], root: object) -> Orphans | None:
        """They came after an optimizer that trains the rest of their module, or whose parameters they replace."""
        facts = Facts(cause="late")
        if optimizer := self._trained_by.get(id(root)):
            late = [each for each in group if each.origin.order > optimizer.order]
            gone = [each for each in _trainable(optimizer) if self._index.root_of(each) is not root]
            idle = [old for old in gone if late and optimizer.starves(id(old), _first_made(late))]
            replaced = [old for old in idle if any(self._are_alike(old, each) for each in late)]
            if replaced:
                newer = [each for each in late if any(self._are_alike(old, each) for old in replaced)]
                stacks = {each.origin.stack for each in newer}
                suspects = [each for each in late if each.origin.stack in stacks]
                return Orphans(suspects, facts, optimizer, replaced=frozenset(map(id, replaced)))
            lazy = [each for each in late if each.origin.is_in_forward and not each.origin.is_loaded]
            return Orphans(lazy, facts, optimizer) if lazy else None
        shapes, since = Counter(each.shape for each in group), _first_made(group)
        for optimizer in self._optimizers:
            idle = _trainable(optimizer)
            is_starving = all(optimizer.starves(id(each), since) for each in idle)
            if is_starving and Counter(tuple(each.shape) for each in idle) == shapes:
                facts = facts if since > optimizer.order else Facts(cause="left out")
                return Orphans(list(group), facts, optimizer, replaced=frozenset(map(id, idle)))
        return None

    def _are_alike(self, old: Tensor, new: Suspect) -> bool:
        """Of one shape, or the same weight of the same class of layer."""
        origin: Origin | None = self._origins.of(old)
        maker = origin and (origin.site.library or origin.site.instruction)
        return tuple(old.shape) == new.shape or maker == (new.origin.site.library or new.origin.site.instruction)

    def _left_out(self, group: dict[Suspect, Tensor], root: object) -> Orphans | None:
        """A frozen backbone comes before the trained weights. A head that was forgotten comes after them."""
        fresh = [each for each, leaf in group.items() if not each.origin.is_loaded and isinstance(leaf, Parameter)]
        following = [each for each in fresh if each.follows and not self._only_completes_a_layer(group[each], group)]
        if not following or following[0].follows is None:
            return None
        is_whole = isinstance(root, Module) and id(root) not in self._trained_by and len(fresh) == len(group)
        optimizer = self._trained_by.get(id(root), following[0].follows)
        orphans = Orphans(fresh if is_whole else following, Facts(cause="left out"), optimizer, is_hint=True)
        orphans.whole_class = type(root).__name__ if is_whole else None
        if id(root) in self._trained_by and all(each.origin.order > optimizer.order for each in following):
            orphans.facts = Facts(cause="late")
        return orphans

    def _only_completes_a_layer(self, leaf: Tensor, group: dict[Suspect, Tensor]) -> bool:
        """As the bias does where a hypernetwork supplies the weight."""
        suspects = set(map(id, group.values()))
        others = (self._origins.of(each) for each in self._index.beside(leaf) if id(each) not in suspects)
        return leaf.dim() == 1 and any(origin is None or not origin.is_tended for origin in others)
