"""`run` reports what the marks say and nothing else, and changes nothing that the program does."""

import pytest
from support.corpus import PROGRAMS, numbered
from support.programs import assert_watching_changed_nothing, plain, verdicts, watched


@pytest.mark.parametrize("program", PROGRAMS)
def test_run_reports_what_is_marked(program):
    outcome = watched(program.source)
    assert verdicts(outcome.report) == program.verdicts["run"], numbered(program.source) + outcome.text


@pytest.mark.parametrize("program", PROGRAMS)
def test_watching_changes_nothing(program):
    assert_watching_changed_nothing(program.source, plain(program.source), watched(program.source))


@pytest.mark.parametrize("program", [each for each in PROGRAMS if each.report_path.exists()])
def test_the_whole_report_is_as_on_file(program, pytestconfig):
    text = watched(program.source).text.replace("program.py", program.path.name)
    if pytestconfig.getoption("update_reports"):
        program.report_path.write_text(text)
    assert text == program.report_path.read_text(), "if the new report is right, run again with --update-reports"
