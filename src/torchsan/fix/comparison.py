"""Says where two runs differ."""

import math
import re
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from torchsan.fix.draft import Draft
from torchsan.fix.trial.record import Digest, Gradient, RunRecord

_NUMBER = re.compile(r"(\d+\.?\d*(?:e[-+]?\d+)?)")
_GRAPH = re.compile(r",?\s*(grad_fn=<\w+>|requires_grad=True)")


class Extent(Enum):
    """How much of two runs is compared."""

    WHOLE = auto()
    UNTIL_FAILURE = auto()
    """As far as the first run got."""
    FIRST_LOSS = auto()
    """Up to the first backward pass, without its gradients."""


class Trial(NamedTuple):
    """One version of the program, and the record of one run of it."""

    draft: Draft
    run: RunRecord


def difference(first: Trial, second: Trial, extent: Extent = Extent.WHOLE) -> str | None:
    """The earliest difference in shapes, values or gradients, on the lines that both drafts have."""
    a, b = first.run, second.run
    found = _in_values(first, second, extent)
    for number, (ours, theirs) in enumerate(zip(a.passes, b.passes, strict=False)):
        if found and found[0] <= number:
            break
        if not all_alike(ours.losses, theirs.losses):
            return f"the loss differs in backward pass {number + 1}"
        if extent is Extent.FIRST_LOSS:
            break
        if not _same_gradients(ours.gradients, theirs.gradients):
            return f"a gradient differs in backward pass {number + 1}"
    if found:
        return found[1]
    if extent is Extent.WHOLE and len(a.passes) != len(b.passes):
        return f"the number of backward passes differs: {len(a.passes)} and {len(b.passes)}"
    if extent is Extent.WHOLE and a.error != b.error:
        return f"only one of them ends with {a.error or b.error}"
    if extent is Extent.UNTIL_FAILURE and a.split_shapes != b.split_shapes[: len(a.split_shapes)]:
        return "a split gives pieces of other shapes"
    return None


def difference_in_output(first: RunRecord, repeats: list[RunRecord], second: RunRecord) -> str | None:
    """The first printed line that differs. It shows changes in what only NumPy or plain Python has read.

    `repeats` are further runs of the first program. Lines that vary among its runs are skipped.
    """
    ours, theirs, *repeated = (_GRAPH.sub("", "\n".join(run.output)).split("\n") for run in (first, second, *repeats))
    if any(len(each) != len(ours) for each in repeated):
        return None
    for number, (line, other, *again) in enumerate(zip(ours, theirs, *repeated, strict=False), 1):
        if set(again) == {line} and not _same_text(line, other):
            return f"line {number} of the output differs"
    return None


def lost_gradient(first: Trial, second: Trial, merged_leaves: int = 0) -> Digest | None:
    """A gradient that the first run gives and the second does not, other than to a leaf that an edit did away with."""

    def forms(gradients: list[Gradient]) -> Counter[Digest]:
        return Counter(Digest(each.digest.shape, each.digest.dtype) for each in gradients)

    def remains(gradient: Gradient) -> bool:
        return gradient.filled_at is None or first.draft.lines_in(second.draft, gradient.filled_at)[1]

    for ours, theirs in zip(first.run.passes, second.run.passes, strict=False):
        kept = list(filter(remains, ours.gradients))
        # An edit may also give a leaf another shape, so the count decides.
        if len(kept) - merged_leaves > len(theirs.gradients):
            return next(iter(forms(kept) - forms(theirs.gradients)))
    return None


def _in_values(first: Trial, second: Trial, extent: Extent) -> tuple[int, str] | None:
    """The earliest value that differs: how many backward passes came before it, and a description."""
    found = []
    for (line, name), values in first.run.values.items():
        lines, is_same = first.draft.lines_in(second.draft, line)
        others = second.run.values.get((lines[0], name)) if is_same else None
        if others is None:
            continue
        place = first.draft.place(line)
        for ours, theirs in zip(values, others, strict=False):
            if extent is Extent.FIRST_LOSS and ours.passes_before:
                break
            if not all_alike(ours.digests, theirs.digests):
                is_shape = [each.shape for each in ours.digests] != [each.shape for each in theirs.digests]
                what = f"the {'shapes' if is_shape else 'values'} differ at {place}, in `{name.strip('_')}`"
                found.append((ours.order, ours.passes_before, what))
                break
        else:
            if extent is Extent.WHOLE and len(values) != len(others) and first.run.error == second.run.error:
                found.append((values[-1].order, values[-1].passes_before, f"{place} runs a different number of times"))
    return min(found)[1:] if found else None


def alike(a: Digest, b: Digest, floor: float = 0.0) -> bool:
    if (a.shape, a.dtype, a.not_finite) != (b.shape, b.dtype, b.not_finite):
        return False
    room = a.tolerance * max(a.norm, b.norm, floor)
    return all(abs(x - y) <= room for x, y in zip((a.norm, *a.projections), (b.norm, *b.projections), strict=False))


def all_alike(a: list[Digest] | tuple[Digest, ...], b: list[Digest] | tuple[Digest, ...]) -> bool:
    return len(a) == len(b) and all(map(alike, a, b))


def rounding_floor(gradients: list[Digest]) -> float:
    """A gradient that should be zero is all rounding error, which is small only beside the others."""
    return max((each.norm for each in gradients), default=0.0) / 100


def _same_gradients(ours: list[Gradient], theirs: list[Gradient]) -> bool:
    """In any order, since an edit changes the order in which the graph reaches its leaves."""
    a, b = Counter(each.digest for each in ours), Counter(each.digest for each in theirs)
    floor = rounding_floor(list(a))
    spare = list((b - a).elements())
    for digest in (a - b).elements():
        match = next((each for each in spare if alike(digest, each, floor)), None)
        if match is None:
            return False
        spare.remove(match)
    return not spare


def _same_text(a: str, b: str) -> bool:
    ours, theirs = _NUMBER.split(a), _NUMBER.split(b)
    if len(ours) != len(theirs) or "".join(ours[::2]).split() != "".join(theirs[::2]).split():
        return False
    pairs = zip(ours[1::2], theirs[1::2], strict=True)
    return all(math.isclose(float(x), float(y), rel_tol=1e-4, abs_tol=1e-7) for x, y in pairs)
