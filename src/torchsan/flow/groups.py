"""Puts the parameters that are treated alike into groups, so that a module is split only where its parts differ."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from torchsan.flow.folding import Path, common_prefix, folded, prefixes_of, spelled, whole_modules
from torchsan.flow.log import ParameterRecord

_LONGEST_BRACES = 40


class Group(NamedTuple):
    """Some parameters of one module, or of modules that are numbered in a list."""

    name: str
    class_name: str | None
    parts: tuple[str, ...]
    members: list[int]


def groups_of(parameters: Mapping[int, ParameterRecord], treatment_of: Callable[[int], Hashable]) -> list[Group]:
    by_root: dict[str, dict[Hashable, list[int]]] = {}
    for number, record in parameters.items():
        by_root.setdefault(record.path[0], {}).setdefault(treatment_of(number), []).append(number)
    sizes = prefixes_of(each.path for each in parameters.values())
    groups = []
    for by_treatment in by_root.values():
        for members in by_treatment.values():
            records = [parameters[each] for each in members]
            paths = [each.path for each in records]
            modules = whole_modules(paths, sizes)
            names = folded(modules)
            if len(names) == 1:
                name, parts = spelled(names[0]), _parts(paths, modules[0])
                class_name = _class_at(records[0], len(modules[0]))
            else:
                is_the_rest = members is max(by_treatment.values(), key=len)
                (name, parts), class_name = _name_of_several(names, is_the_rest=is_the_rest), None
            groups.append(Group(name, class_name, parts, members))
    return groups


def _class_at(record: ParameterRecord, depth: int) -> str | None:
    """The class of the module that so many pieces of the parameter's path name, if they name one."""
    at = len(record.classes) - (len(record.path) - depth)
    return record.classes[at] if 0 <= at < len(record.classes) else None


def _parts(paths: Sequence[Path], module: Path) -> tuple[str, ...]:
    """The module's children, below any that only wraps the others. Mere numbers say nothing, and nor do weights."""
    inside = [path for path in paths if path[: len(module)] == module]
    depth = len(common_prefix(inside))
    if all(len(path) <= depth + 1 for path in inside):
        return ()
    children = dict.fromkeys(path[depth : depth + (2 if _is_block(path, depth + 1) else 1)] for path in inside)
    if all(_is_numbered(child, 0) for child in children):
        return ()
    return tuple(map(spelled, folded(list(children))))


def _is_block(path: Path, at: int) -> bool:
    """Whether this piece numbers a module that has modules of its own."""
    return _is_numbered(path, at) and len(path) > at + 2


def _is_numbered(path: Path, at: int) -> bool:
    return at < len(path) and path[at].strip("[]").isdecimal()


def _name_of_several(names: list[Path], *, is_the_rest: bool) -> tuple[str, tuple[str, ...]]:
    """Such as `model.{embed, head}`. If that would be long, the parts are given apart from the name."""
    prefix = common_prefix(names)
    parts = tuple(spelled(name[len(prefix) :]) for name in names)
    if len(", ".join(parts)) <= _LONGEST_BRACES:
        return f"{spelled(prefix)}.{{{', '.join(parts)}}}", ()
    if is_the_rest:
        return f"the rest of {spelled(prefix)}", parts
    return f"{spelled(prefix)}.{{{parts[0]}, ...}}", parts
