"""A flow as JSON, and back. The fields are those of the classes in `model.py`."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from torchsan.findings.formats.json import dumps, location_from_json, location_to_json
from torchsan.flow.model import Flow
from torchsan.source.location import Location
from torchsan.source.paths import shown

VERSION = 1


def render(flow: Flow, show: Callable[[str], str] = shown) -> str:
    """Pass `show=str` to keep paths absolute, for a reader that started in another directory."""
    return dumps({"version": VERSION, **_to_json(flow, show)})


def load(text: str) -> Flow:
    """Raises ValueError if it is no flow. Fields that it does not know are passed over."""
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("version") != VERSION or "backwards" not in document:
        raise ValueError(f"not a torchsan flow of version {VERSION}")
    try:
        flow: Flow = _from_json(document, Flow)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"a damaged torchsan flow: {error}") from None
    known = {each.name for each in flow.modules}
    for call in flow.backwards:
        named = [each.module for each in call.gradients]
        for term in call.terms:
            named += [*term.reaches, *(name for cut in term.cuts for name in cut.modules)]
        if unknown := set(named) - known:
            raise ValueError(f"a damaged torchsan flow: there is no module {min(unknown)!r}")
    return flow


def _to_json(value: Any, show: Callable[[str], str]) -> Any:
    if isinstance(value, Location):
        return location_to_json(value, show)
    if is_dataclass(value):
        return {field.name: _to_json(getattr(value, field.name), show) for field in fields(value)}
    return [_to_json(each, show) for each in value] if isinstance(value, tuple) else value


def _from_json(data: Any, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return None if data is None and NoneType in arguments else _from_json(data, arguments[0])
    if origin is tuple and isinstance(data, list):
        return tuple(_from_json(each, arguments[0]) for each in data)
    if annotation is Location:
        return location_from_json(data)
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = get_type_hints(annotation)
        return annotation(**{name: _from_json(each, hints[name]) for name, each in data.items() if name in hints})
    if type(data) is annotation or (origin is Literal and data in arguments):
        return data
    raise TypeError(f"{data!r} is out of place")
