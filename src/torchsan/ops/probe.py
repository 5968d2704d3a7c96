"""Ask whether an expression gives a view or a copy, without making either."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from torchsan.operators.families import VIEW_PROPERTIES
from torchsan.ops.overlaps import storage_of
from torchsan.ops.probe_call import attribute_step, call_steps
from torchsan.ops.probe_index import index_step
from torchsan.ops.probe_step import Step
from torchsan.regions.overlap import overlaps_itself
from torchsan.regions.picture import Picture
from torchsan.regions.region import Region
from torchsan.trace.introspection import negated, root_of


def probe(x: torch.Tensor) -> Probe:
    """Say whether an expression on `x` gives a view or a copy: would a write through it reach `x`?

    >>> x = torch.zeros(5, 6)
    >>> probe(x)[2:5:2].is_view, probe(x)[[2, 4]].is_view
    (True, False)
    >>> probe(x).t().contiguous().reason
    'x.t().contiguous() is a copy, because x.t() has strides (1, 6), and that layout needs (5, 1).'

    Write after `probe(x)` what you would write after `x`. Each step gives a `Probe`, with `is_view`, `reason`, `advice`
    and `picture`; printing it shows them all. The data of `x` is never read, copied or kept alive.
    """
    storage_of(x, "probe")
    if x.is_quantized:
        raise TypeError("probe cannot lay out a quantized tensor; probe its .int_repr() or .dequantize()")
    region = Region.of(x)
    memory = torch.empty(max(region.span[1], x.untyped_storage().nbytes()) // x.itemsize, dtype=x.dtype, device="meta")
    meta = memory.as_strided(region.shape, region.strides, region.offset)
    meta = meta.conj() if x.is_conj() else meta
    meta = negated(meta) if x.is_neg() else meta
    base = root_of(x)
    origin = _Origin(region, is_leaf=x.is_leaf or (base.is_leaf and base.requires_grad), is_inference=x.is_inference())
    step = Step("x", meta.detach().requires_grad_(x.requires_grad), "it is the tensor itself")
    return Probe(origin, x.device, step, step)


@dataclass(frozen=True)
class _Origin:
    """What a probe remembers of the tensor that it started from. It keeps no reference to the tensor."""

    region: Region
    is_leaf: bool  # or a view of one
    is_inference: bool


@dataclass(frozen=True, repr=False, eq=False)
class Probe:
    """An expression on a tensor, and the answer about it. Index it or call a tensor method to extend the expression."""

    _origin: _Origin
    _device: torch.device
    _last: Step
    _last_view: Step
    _first_copy: Step | None = None
    _is_one_of_several: bool = False  # came out of split, chunk or unbind

    @property
    def is_view(self) -> bool:
        """Whether the result shares its memory with `x`."""
        return self._first_copy is None

    @property
    def shape(self) -> torch.Size | None:
        """The result's shape, or None where it depends on values that were not read."""
        return None if self._last.meta is None else self._last.meta.shape

    @property
    def reason(self) -> str:
        """Why, in one sentence."""
        last, copy = self._last, self._first_copy
        if copy is None:
            return f"{last.text} is a view, because {last.why}."
        if copy is last:
            return f"{last.text} is a copy, because {last.why}."
        return f"{last.text} does not reach x, because {copy.text} is a copy already: {copy.why}."

    @property
    def advice(self) -> str:
        """How to write so that it reaches `x`."""
        view = self._last_view.meta
        assert view is not None
        if self._first_copy is not None and self._first_copy.copy is not None:
            advice = f"To change x, {self._first_copy.copy.advice}."
        elif overlaps_itself(Region.of(view)):
            return "Several of its elements are one element of x, so a write hits them all or raises: clone it first."
        else:
            advice = "A write through it changes x."
        if self._origin.is_inference:
            return f"{advice} x is an inference tensor, so write inside `torch.inference_mode()`."
        if view.requires_grad and self._origin.is_leaf:
            return f"{advice} x is a leaf that requires grad, or a view of one, so write inside `torch.no_grad()`."
        if view.requires_grad and self._is_one_of_several:
            return f"{advice} Autograd refuses a write to one of several views made by one call, so take it by slicing."
        return advice

    @property
    def picture(self) -> Picture | None:
        """A map of the elements concerned, or None where there are none or they are unknown."""
        return self._captioned_picture()[1]

    def __getitem__(self, index: Any) -> Probe:
        return self._then(index_step(self._meta(), self._last.text, index))

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            raise AttributeError(f"probe never writes; leave off .{name}(...), and read .is_view on what precedes it")
        if name in VIEW_PROPERTIES:
            return self._then(attribute_step(self._meta(), self._last.text, name))
        if name.startswith("_") or not callable(getattr(torch.Tensor, name, None)):
            raise AttributeError(
                f"a probe has is_view, reason, advice, picture, shape and the methods of a tensor, but no {name!r}"
            )

        def call(*args: Any, **kwargs: Any) -> Probe | tuple[Probe, ...]:
            found = call_steps(self._meta(), self._device, self._last.text, name, args, kwargs)
            if isinstance(found, list):
                return tuple(replace(self._then(step), _is_one_of_several=True) for step in found)
            return self._then(found)

        return call

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("probe never writes; `x[index] = value` itself reaches x, whatever the index")

    def __bool__(self) -> NoReturn:
        raise TypeError("a probe is neither true nor false; ask for its .is_view")

    def __repr__(self) -> str:
        caption, picture = self._captioned_picture()
        lines = [self.reason, self.advice]
        if picture is not None:
            lines += [caption, *(f"  {line}" for line in picture.text())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        caption, picture = self._captioned_picture()
        advice = re.sub("`([^`]*)`", r"<code>\1</code>", html.escape(self.advice))
        drawing = "" if picture is None else f"<div>{html.escape(caption)}</div>{picture.html()}"
        return (
            f'<div style="line-height:1.5"><div><b>{"view" if self.is_view else "copy"}</b>: '
            f"{html.escape(self.reason)}</div><div>{advice}</div>{drawing}</div>"
        )

    def _meta(self) -> torch.Tensor:
        if self._last.meta is None:
            raise TypeError(f"probe cannot go on, since the shape depends on values it has not read: {self.reason}")
        return self._last.meta

    def _then(self, step: Step) -> Probe:
        first_copy = self._first_copy or (step if step.copy else None)
        last_view = self._last_view if first_copy else step
        device = step.device or self._device
        return replace(self, _device=device, _last=step, _last_view=last_view, _first_copy=first_copy)

    def _captioned_picture(self) -> tuple[str, Picture | None]:
        view, copied = self._last_view, self._first_copy
        assert view.meta is not None
        if copied is None:
            return "The elements of x that it covers:", Picture.of_region(Region.of(view.meta), self._origin.region)
        assert copied.copy is not None
        if copied.copy.picture is not None:
            return f"The elements of {view.text} that are copied:", copied.copy.picture()
        if not copied.copy.is_whole:
            return "", None
        return "The elements of x that are copied:", Picture.of_region(Region.of(view.meta), self._origin.region)
