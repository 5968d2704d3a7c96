"""No verdict rests on a name, a comment or the spelling of an import. Only a hint may rest on a name."""

import pytest
from support.corpus import PROGRAMS, findings_among, numbered, sampled
from support.programs import plain, report_of, verdicts
from support.renaming import with_comments, with_import_aliases, with_names

SUGGESTIVE = ["warmup", "bench", "timestep", "best", "test", "dummy"]


@pytest.mark.parametrize("program", sampled(PROGRAMS, 0.15))
def test_findings_survive_new_names_imports_and_comments(program):
    source = with_comments(with_import_aliases(with_names(program.source, SUGGESTIVE)))
    assert_same_verdicts(program, source, findings_among)


@pytest.mark.exhaustive
@pytest.mark.parametrize("words", [["v"], ["test_dummy_warmup_bench_timestep_best"]], ids=["neutral", "suggestive"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_findings_survive_new_names(program, words):
    assert_same_verdicts(program, with_names(program.source, words), findings_among)


@pytest.mark.exhaustive
@pytest.mark.parametrize("program", PROGRAMS)
def test_hints_too_survive_new_imports_and_comments(program):
    assert_same_verdicts(program, with_comments(with_import_aliases(program.source)), list)


def assert_same_verdicts(program, source, select):
    print(numbered(source))
    before, after = plain(program.source), plain(source)
    assert after.random_state == before.random_state, f"renaming has broken the program: {after.error}"
    assert str(after.error).split(":")[0] == str(before.error).split(":")[0], "renaming has broken the program"
    new, old = (
        {command: select(verdicts(report_of(command, each))) for command in ("run", "check")}
        for each in (source, program.source)
    )
    assert new == old
