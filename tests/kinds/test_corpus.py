"""The corpus is complete, and plain PyTorch bears out its marks."""

import re

import pytest
from support.corpus import BAD_PROGRAMS, HOME, PROGRAMS, numbered
from support.programs import plain
from support.results import differences

from torchsan.findings.registry import KINDS


def test_each_folder_is_named_after_a_kind():
    folders = {each.path.parent.relative_to(HOME).as_posix() for each in PROGRAMS}
    wanted = {f"{kind.folder.name}/{part}" for kind in KINDS.values() for part in ("bad", "good")}
    assert folders == wanted | {"correct/good"}


@pytest.mark.parametrize("kind", KINDS.values(), ids=lambda kind: kind.folder.name)
def test_a_kind_has_a_whole_report_and_a_case_for_each_command(kind):
    programs = [each for each in BAD_PROGRAMS if each.kind == kind.name]
    assert any(f"[{kind.name}]" in each.report_path.read_text() for each in programs if each.report_path.exists())
    for command in "run", "check":
        assert any(verdict.kind == kind.name for each in programs for verdict in each.verdicts[command]), command
    assert any(each.is_mended_by_fix or "fix leaves it" in each.notes for each in programs), "none says what was meant"


@pytest.mark.parametrize("program", PROGRAMS)
def test_pytorch_bears_out_the_marks(program):
    result = plain(program.source)
    if not program.is_bad:
        assert (result.error, program.meant, program.findings("run"), program.findings("check")) == (None, None, [], [])
        return
    assert program.verdicts["run"] or program.verdicts["check"], "no line is marked"
    if "raises" in program.notes:
        assert re.search(program.notes["raises"], result.error or "")
    if program.meant:
        assert plain(program.meant).error is None, numbered(program.meant)
        if not {"does no harm here", "may do no harm"} & set(program.notes):
            assert differences(result, plain(program.meant)), "the bug does not show in what it prints or leaves"
