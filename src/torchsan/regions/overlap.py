"""Whether regions of one storage share memory, and how much."""

from functools import lru_cache
from itertools import product
from math import gcd, prod

from torchsan.regions import sums
from torchsan.regions.region import Region

_BUDGET = 2048  # steps that counting may take before it gives up


def overlaps(a: Region, b: Region) -> bool:
    """Whether any byte lies in both. Exact."""
    a_first, a_end = a.span
    b_first, b_end = b.span
    if a_end <= b_first or b_end <= a_first or a_first == a_end or b_first == b_end:
        return False
    if a_first == b_first or a_end == b_end:
        return True
    # Counting b's addresses down from its last byte turns `address in a == address in b` into one sum.
    return sums.solvable(_byte_terms(a[1:], b[1:]), b_end - 1 - a_first)


def overlaps_itself(region: Region) -> bool:
    """Whether two of its elements lie at one address, as after `expand` or `unfold`. Exact."""
    return _repeats(region.shape, region.strides)


def contains(outer: Region, inner: Region) -> bool:
    """Whether every byte of `inner` surely lies in `outer`. False, too, where `shared` would give up."""
    first, end = inner.span
    if first == end or outer == inner:
        return True
    outer_first, outer_end = outer.span
    if first < outer_first or end > outer_end:
        return False
    if outer.is_dense:
        return True
    unit = gcd(outer.itemsize, inner.itemsize)
    inner = _distinct(_in_pieces(inner, unit))
    return shared(_in_pieces(outer, unit), inner) == inner.numel


@lru_cache(maxsize=1024)
def shared(part: Region, whole: Region) -> int | None:
    """How many of `whole`'s elements `part` covers, if only by a byte. None if that is too costly to count."""
    if not overlaps(part, whole):
        return 0
    aligned = _in_elements_of(part, whole.itemsize)
    if aligned is not None and not overlaps_itself(aligned := _distinct(aligned)):
        copies = prod(size for size, stride in zip(whole.shape, whole.strides, strict=True) if not stride)
        terms = tuple(sorted(_terms(aligned.shape, aligned.strides) + _joined(_terms(whole.shape, whole.strides))))
        try:
            return copies * sums.count(terms, aligned.span[1] // whole.itemsize - 1 - whole.offset, _BUDGET)
        except sums.TooCostlyError:
            pass
    if whole.numel > _BUDGET:
        return None
    steps = [[index * stride for index in range(size)] for size, stride in zip(whole.shape, whole.strides, strict=True)]
    return sum(overlaps(part, Region(whole.offset + sum(at), (), (), whole.itemsize)) for at in product(*steps))


def _terms(shape: tuple[int, ...], strides: tuple[int, ...]) -> sums.Terms:
    return tuple(sorted((stride, size - 1) for size, stride in zip(shape, strides, strict=True) if stride and size > 1))


def _joined(terms: sums.Terms) -> sums.Terms:
    """Join axes that continue one another, which keeps the number of ways to each sum."""
    kept: list[sums.Term] = []
    for step, top in terms:
        if kept and step == kept[-1][0] * (kept[-1][1] + 1):
            kept[-1] = (kept[-1][0], (kept[-1][1] + 1) * (top + 1) - 1)
        else:
            kept.append((step, top))
    return tuple(kept)


@lru_cache(maxsize=1024)
def _byte_terms(*layouts: tuple[tuple[int, ...], tuple[int, ...], int]) -> sums.Terms:
    """Cached without the offsets, which are all that changes as a loop walks over a buffer."""
    terms = []
    for shape, strides, itemsize in layouts:
        terms.append((1, itemsize - 1))
        terms += [(step * itemsize, top) for step, top in _terms(shape, strides)]
    return sums.merged(terms)


@lru_cache(maxsize=1024)
def _repeats(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    if 0 in shape:
        return False
    if any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True)):
        return True
    terms = _terms(shape, strides)
    if sums.is_nested(terms):
        return False
    # Two indices collide if a move forward on one axis is undone by moves, either way, on those with smaller strides.
    for axis, (step, top) in enumerate(terms):
        lower = terms[:axis]
        moves = sums.merged([(step, top - 1), *((small, 2 * reach) for small, reach in lower)])
        if sums.solvable(moves, sum(small * reach for small, reach in lower) - step):
            return True
    return False


def _from_terms(offset: int, terms: sums.Terms, itemsize: int) -> Region:
    return Region(offset, tuple(top + 1 for _, top in terms), tuple(step for step, _ in terms), itemsize)


def _distinct(region: Region) -> Region:
    """The same non-empty set of addresses, with the repeats of `expand` and `unfold` taken out."""
    return _from_terms(region.offset, sums.merged(_terms(region.shape, region.strides)), region.itemsize)


def _in_pieces(region: Region, itemsize: int) -> Region:
    """The same bytes, as elements of a size that divides the region's own."""
    pieces = region.itemsize // itemsize
    if pieces == 1:
        return region
    strides = (*(stride * pieces for stride in region.strides), 1)
    return Region(region.offset * pieces, (*region.shape, pieces), strides, itemsize)


def _in_elements_of(region: Region, itemsize: int) -> Region | None:
    """The elements of another size that a non-empty region touches, if they form a region."""
    if region.itemsize % itemsize == 0:
        return _in_pieces(region, itemsize)
    first = region.span[0]
    last = first + region.itemsize - 1
    outer: list[sums.Term] = []
    for stride, top in _terms(region.shape, region.strides):
        step = stride * region.itemsize
        if step % itemsize == 0:
            outer.append((step // itemsize, top))
        elif step < itemsize:  # too short a step to skip an element
            last += step * top
        else:
            return None
    return _from_terms(first // itemsize, (*outer, (1, last // itemsize - first // itemsize)), itemsize)
