"""Looking at a running function's variables changes nothing that the program can see."""

import sys
import weakref
from collections import OrderedDict, UserDict, deque, namedtuple

import pytest
import torch

from torchsan.trace.variables import MISSING, FrameRef, attributes_of, item_of, items_in, variables_of


@pytest.mark.parametrize("look", [variables_of, FrameRef])
def test_a_value_dies_when_the_program_drops_it(look):
    def program():
        x = torch.ones(1)
        alive = weakref.ref(x)
        look(sys._getframe())
        del x
        return alive()

    assert program() is None


def test_variables_survive_under_a_trace_function():
    def program(a):
        b = 2
        seen = variables_of(sys._getframe())
        return a + b, seen

    def trace(*_):
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        assert program(1) == (3, {"a": 1, "b": 2})
    finally:
        sys.settrace(before)


def test_the_result_of_locals_stays_as_it_was():
    def program(a):
        options = locals()
        later = FrameRef(sys._getframe()), variables_of(sys._getframe())
        return list(options), later

    assert program(1)[0] == ["a"]


def test_a_reference_tells_two_calls_of_one_function_apart():
    def program(earlier):
        frame = sys._getframe()
        own = FrameRef(frame)
        answers = own.refers_to(frame), earlier and earlier.refers_to(frame)
        del frame
        return own, answers

    first, _ = program(None)
    assert first.has_ended
    assert program(first)[1] == (True, False)


def test_containers_and_objects_are_read_without_running_their_code():
    def refuse(*_):
        raise AssertionError

    guarded = {"__getitem__": refuse, "__iter__": refuse, "__len__": refuse, "__getattr__": refuse}
    for base in list, deque, tuple:
        items = type("Guarded", (base,), guarded)([1, 2, 3])
        assert (item_of(items, -1), item_of(items, 3), list(items_in(items, 1))) == (3, MISSING, [1, 3])
    for mapping in {"a": 1}, OrderedDict(a=1), UserDict(a=1):
        assert (item_of(mapping, "a"), item_of(mapping, []), list(items_in(mapping, 4))) == (1, MISSING, [1])
    layer = torch.nn.BatchNorm1d(1)
    assert all(attributes_of(layer)[name] is getattr(layer, name) for name in ("weight", "running_mean", "eps"))
    assert attributes_of(namedtuple("Pair", "x y")(1, 2)) == {"x": 1, "y": 2}
