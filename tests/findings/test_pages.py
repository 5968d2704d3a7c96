"""The manual pages say what plain PyTorch does."""

import re

import pytest

from torchsan.findings.registry import KINDS

ERRORS = {
    "saved-overwritten": "modified by an inplace operation",
    "stale-weights": "modified by an inplace operation",
    "stale-graph": "backward through the graph a second time",
    "leaf-write": "a leaf Variable that requires grad",
    "view-write": "is being modified inplace",
    "inference-write": "Inplace update to inference tensor",
    "nonleaf-deepcopy": "support the deepcopy protocol",
    "index-type": "index_select",
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_has_its_sections_and_its_programs_do_what_it_says(kind, capsys):
    page = KINDS[kind].page()
    assert re.findall(r"(?m)^#+ (.*)", page) == [kind, "The bug", "The cure", "Wrong cures", "Not caught"]
    bug, cure = re.findall(r"(?s)```python\n(.*?)```", page)
    if kind in ERRORS:
        with pytest.raises((RuntimeError, TypeError), match=ERRORS[kind]):
            exec(bug, {"__name__": __name__})
    else:
        exec(bug, {"__name__": __name__})
    exec(cure, {"__name__": __name__})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", bug + cure)
