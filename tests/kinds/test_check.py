"""`check` reports what the marks say and nothing else, in the words of `run`."""

import pytest
from support.corpus import PROGRAMS, numbered
from support.programs import entries, report_of, verdicts


@pytest.mark.parametrize("program", PROGRAMS)
def test_check_reports_what_is_marked(program):
    report = report_of("check", program.source)
    assert verdicts(report) == program.verdicts["check"], f"{numbered(program.source)}{report}"
    assert all(finding.label and finding.help for finding in report.findings)


@pytest.mark.parametrize("program", [each for each in PROGRAMS if each.verdicts["run"] and each.verdicts["check"]])
def test_run_and_check_agree(program):
    by_run, by_check = (
        {(each.line, each.kind): entry.message for each, entry in entries(report_of(command, program.source))}
        for command in ("run", "check")
    )
    # One may see more bugs than the other, but then it sees the other's too.
    fewer, more = sorted([by_run, by_check], key=len)
    assert fewer.items() <= more.items(), f"{numbered(program.source)}run:   {by_run}\ncheck: {by_check}"
