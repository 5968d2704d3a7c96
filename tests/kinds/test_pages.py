"""A kind's manual page says what plain PyTorch does, and what torchsan does."""

import re

import pytest
from support.programs import plain, report_of

from torchsan.findings.registry import KINDS

pytestmark = pytest.mark.parametrize("kind", KINDS.values(), ids=lambda kind: kind.folder.name)


def bug_and_cure(kind):
    return re.findall(r"(?s)```python\n(.*?)```", kind.page())


def test_a_page_has_its_sections(kind):
    assert re.findall(r"(?m)^#+ (.*)", kind.page()) == [kind.name, "The bug", "The cure", "Wrong cures", "Not caught"]


def test_a_page_s_programs_do_what_it_says(kind):
    bug, cure = bug_and_cure(kind)
    printed = plain(bug).output + plain(cure).output
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", bug + cure)
    assert plain(cure).error is None
    if kind.in_pytorch == "raises":
        assert plain(bug).error
    if error := plain(bug).error:
        assert kind.in_pytorch.startswith("raises"), error
        introduction = " ".join(kind.page().split("## ")[0].split())
        quotes = [quote.removeprefix("torch.").strip(" .") for _, quote in re.findall(r'(["`])(.+?)\1', introduction)]
        assert any(len(each) > 10 and each in error for each in quotes), f"the page does not quote: {error}"


def test_a_page_s_bug_is_found_and_its_cure_is_not(kind):
    bug, cure = bug_and_cure(kind)
    assert [each.kind for each in report_of("run", bug).findings] == [kind.name]
    assert report_of("run", cure).findings + report_of("check", cure).findings == []
