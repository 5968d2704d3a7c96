"""Events reach those who subscribed to them, in each scope of the bus, and in the promised order."""

import ast
import weakref
from pathlib import Path

import pytest
import torch

import torchsan
from torchsan.checks.session import CHECKS
from torchsan.fix.trial.probes import all_probes
from torchsan.fix.trial.recorder import Probe
from torchsan.kinds.stale_weights.cures.holding import TrainingProbe
from torchsan.trace.bus import Subscriber
from torchsan.trace.events import ANY_WRITING_CALL
from torchsan.trace.listeners import AFTER_CALL, EVERY_TIME, Listener
from torchsan.trace.reads import Reader
from torchsan.trace.storage_records import record_of
from torchsan.undo.conflicts import ConflictListener


class Log(Listener):
    def __init__(self):
        self.entries = []


def test_a_listener_is_asked_once_whether_it_wants_a_site(subscribe):
    class Results(Log):
        after_call_names = frozenset({"exp"})

        def interest_in(self, name, site):
            self.entries.append("asked")
            return EVERY_TIME if len(self.entries) == 1 else None

        def after_call(self, call):
            self.entries.append(len(call.result))

    log = subscribe(Results())
    for _ in range(2):
        torch.ones(1).exp()
        torch.ones(2).exp()
    assert log.entries == ["asked", 1, "asked", 1]


def test_calls_come_by_name(subscribe):
    class Calls(Log):
        before_call_names = frozenset({"exp", ANY_WRITING_CALL})
        after_call_names = frozenset({"sin"})

        def before_call(self, call):
            self.entries.append(f"before {call.name}")

        def after_call(self, call):
            self.entries.append(f"after {call.name}")

    log = subscribe(Calls())
    torch.ones(1).exp().cos().sin().zero_()
    assert log.entries == ["before exp", "after sin", "before zero_"]


def test_reads_and_writes_come_from_the_chosen_storage_only(subscribe):
    class Storage(Log):
        def on_read(self, call, tensor, record):
            self.entries.append(f"read by {call.name}")

        def before_write(self, write):
            self.entries.append(f"written by {write.operation}")

    log, read, written = subscribe(Storage()), torch.ones(1), torch.ones(1)
    record_of(written).write_listeners[log] = None
    log.subscribe_to_reads(record_of(read))
    written.add_(read)
    torch.ones(1).mul_(written)
    log.unsubscribe()
    read.exp()
    assert log.entries == ["read by add_", "written by add_"]


def test_the_guard_comes_between_listeners_to_every_write_and_those_of_its_storage(subscribe):
    class Writes(Log):
        def before_any_write(self, write):
            self.entries.append("any")

        def before_write(self, write):
            self.entries.append("storage")

    class Guard:
        def before_write(self, write):
            log.entries.append(f"guard sees {write.target.item()}")

        def after_write(self, write, version_moves):
            log.entries.append(f"guard sees {write.target.item()}, {version_moves} version later")

    tensor, guard = torch.tensor(1), Guard()
    log, record = subscribe(Writes()), record_of(tensor)
    record.guard, record.write_listeners[log] = weakref.ref(guard), None
    tensor.add_(1)
    assert log.entries == ["any", "guard sees 1", "storage", "guard sees 2, 1 version later"]


def test_a_fault_goes_to_its_own_subscriber_and_the_event_to_the_next(subscribe):
    class Faulty(Log):
        def after_backward(self, backward):
            raise LookupError

        def on_fault(self, error):
            self.entries.append(type(error))
            self.unsubscribe()

    first, second = subscribe(Faulty()), subscribe(Faulty())
    for _ in range(2):
        torch.ones((), requires_grad=True).backward()
    assert first.entries == second.entries == [LookupError]


def test_a_higher_layer_has_events_of_its_own(subscribe):
    class Conflicts(Log, ConflictListener):
        def on_conflict(self, conflict):
            self.entries.append(conflict.saver)

    log = subscribe(Conflicts())
    with torchsan.watch(), pytest.raises(RuntimeError):
        torch.ones(1, requires_grad=True).exp().add_(1).backward()
    assert log.entries == ["exp"]


def test_a_change_of_one_listeners_names_keeps_the_others_in_place_and_in_order(subscribe):
    class Calls(Log):
        after_call_names = frozenset({"sin"})

        def after_call(self, call):
            self.entries.append(call.name)

    first, second = subscribe(Calls()), subscribe(Calls())
    for names, of_sin in [({"cos"}, (second,)), ({"sin", "cos"}, (first, second))]:
        first.after_call_names = frozenset(names)
        first.reconsider_sites()
        assert (AFTER_CALL.audience_of("sin"), AFTER_CALL.audience_of("cos")) == (of_sin, (first,))
    first.unsubscribe()
    assert (AFTER_CALL.audience_of("sin"), AFTER_CALL.audience_of("cos")) == ((second,), ())


def subclasses_of(base):
    return {found for each in base.__subclasses__() for found in (each, *subclasses_of(each))}


LISTENERS = {*CHECKS, *all_probes()} | subclasses_of(Subscriber) | subclasses_of(Reader)
OUR_LISTENERS = [each for each in LISTENERS if each.__module__.startswith("torchsan.")]


def test_a_listener_handles_exactly_the_calls_that_it_asks_for():
    for each in OUR_LISTENERS:
        if issubclass(each, Listener) and each not in (Probe, TrainingProbe):  # these name calls for subclasses
            assert bool(each.before_call_names) == (each.before_call is not Listener.before_call), each
            assert bool(each.after_call_names) == (each.after_call is not Listener.after_call), each


def test_no_handler_is_misspelt():
    """Handlers are found by name, so a misspelt one would be a new method that nothing calls."""

    def unused_in(listener):
        own = {name for name in vars(listener) if not name.startswith("_")}
        return own - {name for base in listener.__bases__ for name in dir(base)} - used

    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in Path(torchsan.__file__).parent.rglob("*.py")]
    used = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}

    class Misspelt(Listener):
        def after_steps(self, step): ...

    assert unused_in(Misspelt) == {"after_steps"}
    assert {each.__qualname__: unused_in(each) for each in OUR_LISTENERS if unused_in(each)} == {}
