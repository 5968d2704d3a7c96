"""Checks back off from a quiet call site. That may cost a finding, but never causes one, and changes nothing."""

import math

import pytest
from support.corpus import PROGRAMS, numbered, sampled
from support.programs import assert_watching_changed_nothing, file_with, plain, run, verdicts

from torchsan.checks.cuts import keeper
from torchsan.trace import call_plans

# Where the more exact kind misses the bug, this one reports it, rightly.
_HAVE_A_SECOND_KIND = {"aliased_snapshot/bad/trajectory": "mutated-input"}


def back_off_early(monkeypatch, first_calls, gap):
    """The corpus has short loops, so have each listener that backs off at all do so after `first_calls`."""
    make_entry = call_plans._Entry

    def early(listener, interest, visits):
        first = interest.first_calls if math.isinf(interest.first_calls) else min(interest.first_calls, first_calls)
        return make_entry(listener, interest._replace(first_calls=first), visits)

    monkeypatch.setattr(call_plans, "_Entry", early)
    monkeypatch.setattr(call_plans, "FIRST_CALLS", first_calls)
    monkeypatch.setattr(call_plans, "FIRST_SPOT_CHECK", first_calls + gap)
    monkeypatch.setattr(call_plans, "LONGEST_GAP", gap)
    monkeypatch.setattr(call_plans, "GAP_IN_STEPS", gap)
    monkeypatch.setattr(keeper, "LONGEST_REPETITION", first_calls - 1)


@pytest.mark.parametrize(("first_calls", "gap"), [(1, 251), (1, 3), (2, 5)])
@pytest.mark.parametrize("program", sampled(PROGRAMS, 0.03))
def test_backing_off_early_adds_no_report(program, first_calls, gap, monkeypatch):
    back_off_early(monkeypatch, first_calls, gap)
    outcome = run(file_with(program.source), watched=True)
    reported, expected = verdicts(outcome.report), program.verdicts["run"]
    added = set(reported) - set(expected)
    if program.name in _HAVE_A_SECOND_KIND and not set(expected) <= set(reported):
        added = {each for each in added if each.kind != _HAVE_A_SECOND_KIND[program.name]}
    assert not added, numbered(program.source) + outcome.text
    assert_watching_changed_nothing(program.source, plain(program.source), outcome)
