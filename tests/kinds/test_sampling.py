"""Wherever the windows of `run --sample` open and close, they cause no report and change nothing in the program."""

from itertools import islice

import pytest
from support.corpus import PROGRAMS, numbered, sampled
from support.programs import assert_watching_changed_nothing, plain, verdicts
from support.sampling import some_edges, with_edges

GOOD_PROGRAMS = [each for each in PROGRAMS if not each.is_bad]
BAD_PROGRAMS = [each for each in PROGRAMS if each.is_bad]


def assert_edges_add_nothing(program, runs):
    whole, points = with_edges(program.source, set())
    assert verdicts(whole.report) == program.verdicts["run"]
    for edges in islice(some_edges(points, program.name), runs):
        outcome, _ = with_edges(program.source, edges)
        assert set(verdicts(outcome.report)) <= set(program.verdicts["run"]), (edges, numbered(program.source))
        assert_watching_changed_nothing(program.source, plain(program.source), outcome)


@pytest.mark.parametrize("program", sampled(GOOD_PROGRAMS, 0.02))
def test_edges_cause_no_report_on_a_correct_program(program):
    assert_edges_add_nothing(program, runs=5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("program", GOOD_PROGRAMS)
def test_nor_do_many_more(program):
    assert_edges_add_nothing(program, runs=20)


@pytest.mark.parametrize("program", sampled(BAD_PROGRAMS, 0.005))
def test_a_program_with_a_bug_gives_the_same_output_and_error(program):
    whole, points = with_edges(program.source, set())
    assert verdicts(whole.report) == program.verdicts["run"]
    for edges in islice(some_edges(points, program.name), 3):
        assert_watching_changed_nothing(program.source, plain(program.source), with_edges(program.source, edges)[0])
