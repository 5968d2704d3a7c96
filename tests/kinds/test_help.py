"""Pasted in, the first help gives the program that was meant."""

import pytest
from support.corpus import BAD_PROGRAMS, numbered, sampled
from support.pasting import gives_code, paste
from support.programs import plain, report_of
from support.results import differences

MOST_BUGS_IN_A_PROGRAM = 4


@pytest.mark.parametrize("program", sampled([each for each in BAD_PROGRAMS if each.findings("run")], 0.5))
def test_the_help_of_run_can_be_pasted(program):
    follow_the_help("run", program)


@pytest.mark.parametrize("program", [each for each in BAD_PROGRAMS if each.findings("check")])
def test_the_help_of_check_can_be_pasted(program):
    follow_the_help("check", program)


def follow_the_help(command, program):
    """Mends one finding after another, since one bug may hide the next. What it prints is shown if it fails."""
    source = program.source
    print(numbered(source))
    for _ in range(MOST_BUGS_IN_A_PROGRAM):
        findings = [each for each in report_of(command, source).findings if each.help and gives_code(each.help[0])]
        if not findings:
            break
        source = paste_first_help(command, source, findings[0])
    else:
        pytest.fail("each pasted help leads to another finding")
    if source == program.source:
        return

    left = report_of("run", source).findings
    if left and len({(each.line, each.kind) for each in program.verdicts["run"] + program.verdicts["check"]}) > 1:
        return  # the program has another bug, for which this command gives no code
    assert not left, f"run now says:\n{report_of('run', source)}"
    error = plain(source).error
    assert not error, f"the program now raises {error}"
    if program.meant:
        wrong = differences(plain(source), plain(program.meant))
        assert not wrong, "\n".join([*wrong, "The program that was meant:", numbered(program.meant)])


def paste_first_help(command, source, finding):
    print(f"{finding.kind} on line {finding.location.line}; help: {finding.help[0]}")
    pasted, line = paste(finding.help[0], source, finding.location)
    print(numbered(pasted))
    compile(pasted, "the program with the help pasted in", "exec")
    after = report_of(command, pasted).findings
    same = [each for each in after if (each.kind, each.location.line) == (finding.kind, line)]
    assert finding.location.column not in [each.location.column for each in same], "the finding is still there"
    return pasted
