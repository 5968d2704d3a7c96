"""Compares the size of views with that of their storages, where they are saved or kept."""

from __future__ import annotations

import ast
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.holders import Held, parts_of, tensors_held_by, tensors_inside, user_frames
from torchsan.findings.formats.text import byte_size
from torchsan.kinds.retained_storage import KIND, Facts, is_wasteful_to_save
from torchsan.kinds.retained_storage.cures import CLONE_FIRST, save_help, sizes_label
from torchsan.regions.overlap import contains, overlaps
from torchsan.regions.region import Region
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.running import node_of
from torchsan.trace.events import Call
from torchsan.trace.listeners import AT_FIRST, Interest
from torchsan.trace.private import is_base_held, root_of, tensors_on
from torchsan.trace.sites import CallSite, Instruction, here
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_SAVES_STUDIED = 8
_VIEWS_STUDIED = 64
_SEARCH_AT = (7, 25)
"""With so many of a line's storages alive, their holders are looked for. The newest is still in use."""
_FEWEST_STORAGES = 6
_SMALLEST_STORAGE = 2**14
_LARGEST_SHARE = 1 / 8


def _by_storage(tensors: Iterable[Held]) -> dict[StorageRecord, list[Held]]:
    groups = defaultdict(list)
    for each in tensors:
        if (record := record_of(each.value)) is not None:
            groups[record].append(each)
    return groups


def _distinct(views: list[Held]) -> list[Tensor]:
    return list({id(each.value): each.value for each in views}.values())


def _view_bytes(views: list[Held]) -> int:
    """What copies of them would take."""
    return sum(each.nbytes for each in _distinct(views))


def _storage_bytes(views: list[Held]) -> int:
    return int(views[0].value.untyped_storage().nbytes())


class SavedViews(Check):
    """Looks at the first few values that each line gives to `torch.save`."""

    kind = KIND

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._saves: Counter[Instruction] = Counter()

    def after_torch_save(self, saved: object) -> None:
        site = here()
        self._saves[site.instruction] += 1
        if self._saves[site.instruction] > _SAVES_STUDIED:
            return
        tensors = [each for each in tensors_inside(saved) or () if not _is_pickled_its_own_way(each)]
        groups = list(_by_storage(tensors).values())
        wasteful = [each for each in groups if _storage_bytes(each) >= 2 * _view_bytes(each)]
        view_bytes, storage_bytes = sum(map(_view_bytes, wasteful)), sum(map(_storage_bytes, wasteful))
        if not is_wasteful_to_save(view_bytes, storage_bytes):
            return
        if sum(map(_storage_bytes, groups)) < 2 * sum(map(_view_bytes, groups)):
            return  # the views make little difference to the size of the file
        views = [each for group in wasteful for each in group]
        can_copy = all(type(each.value) is Tensor for each in views) and not any(map(_share_elements, wasteful))
        parts = parts_of(views[0].path()[0], views) if can_copy else []
        if len(views) < len(tensors) and any(map(_share_elements, groups)):
            parts = []  # a rewrite may copy the other tensors too, which would untie them
        node = node_of(site)
        names = [f"`{each.spelling()}`" for each in views if each.owner]
        self.found(
            CallSite(site.code, site.lasti),
            sizes_label(view_bytes, storage_bytes),
            facts=Facts(is_saved=True, parts=parts, view_bytes=view_bytes, storage_bytes=storage_bytes),
            notes=[f"the views are at {', '.join(names[:4])}{', ...' * (len(names) > 4)}"] if names else [],
            help=[save_help(code_of(node), node, parts) if node else CLONE_FIRST],
        )


def _is_pickled_its_own_way(tensor: Held) -> bool:
    """Whether an owner of the tensor chooses what to save, so that the file may not hold it."""
    classes = {kind for each in tensor.path()[:-1] for kind in type(each.value).__mro__}
    custom = (kind for kind in classes if kind.__module__.partition(".")[0] not in ("builtins", "collections", "torch"))
    return any(name in vars(kind) for kind in custom for name in ("__getstate__", "__reduce__", "__reduce_ex__"))


def _share_elements(views: list[Held]) -> bool:
    """Then they share them after loading too, and copies would not."""
    regions = [Region.of(each.value) for each in views]
    return len(regions) > 256 or any(overlaps(a, b) for a, b in combinations(regions, 2))


@dataclass
class _Slicing:
    """One line that takes views, with the storages of which it took a small part, and that part."""

    calls: int = 0
    most_alive: int = 0
    regions: weakref.WeakKeyDictionary[StorageRecord, Region] = field(default_factory=weakref.WeakKeyDictionary)


class KeptViews(Check):
    """Follows the storages behind the first views that each of the user's lines takes."""

    kind = KIND
    after_call_names = frozenset({"__getitem__", "select", "narrow"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._lines: dict[int, _Slicing] = defaultdict(_Slicing)
        self._reported: weakref.WeakSet[StorageRecord] = weakref.WeakSet()

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return AT_FIRST if site.is_direct else None

    def after_call(self, call: Call) -> None:
        site, view = call.site, call.result
        line = self._lines[site.address]
        if line.calls >= _VIEWS_STUDIED:
            return
        line.calls += 1
        if type(view) is not Tensor or (record := record_of(view)) is None:
            return
        size = view.untyped_storage().nbytes()
        if size < _SMALLEST_STORAGE or view.nbytes > size * _LARGEST_SHARE:
            return
        line.regions[record] = Region.of(view)
        if len(line.regions) > line.most_alive:
            line.most_alive = len(line.regions)
            self.keep_listening()
            if line.most_alive in _SEARCH_AT:
                self._search(site, line)

    def _search(self, site: CallSite, line: _Slicing) -> None:
        records = set(line.regions)
        held = _by_storage(each for each in tensors_held_by(user_frames()) if existing_record(each.value) in records)
        kept = {
            record: views
            for record, views in held.items()
            if record not in self._reported and _lives_only_through(record, views, line.regions[record])
        }
        if len(kept) < _FEWEST_STORAGES:
            return
        self._reported.update(kept)
        line.calls = _VIEWS_STUDIED
        views = min(kept.values(), key=len)
        view_bytes, storage_bytes = _view_bytes(views), _storage_bytes(views)
        holder = next((each.owner for each in views[0].path() if each.how == "item" and each.owner), views[0])
        label = f"`{holder.spelling()}` keeps {byte_size(storage_bytes)} alive for each view of {byte_size(view_bytes)}"
        advice, node = f"{label}; keep a copy", node_of(site)
        if isinstance(node, ast.expr):
            advice = help_line(advice, code_of(node).append(node, ".clone()"), code_of(node), node)
        facts = Facts(is_saved=False, parts=[], view_bytes=view_bytes, storage_bytes=storage_bytes)
        self.found(site, label, facts=facts, help=[advice], is_hint=True)


def _lives_only_through(record: StorageRecord, views: list[Held], taken: Region) -> bool:
    """Whether these views lie in what the line took, and nothing else uses the storage: no other tensor, no graph."""
    tensors = _distinct(views)
    if record.guard() is not None or not all(contains(taken, Region.of(each)) for each in tensors):
        return False
    if any(map(is_base_held, tensors)):
        return False
    users = {id(each): each for each in (*tensors, *map(root_of, tensors))}
    return tensors_on(tensors[0].untyped_storage()) <= len(users)


CHECKS = [SavedViews, KeptViews]
