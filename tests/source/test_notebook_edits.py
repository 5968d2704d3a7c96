import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchsan.source import paths
from torchsan.source.edits import git_patch, unified_diff, write_source
from torchsan.source.files import SourceError
from torchsan.source.joined_notebook import JoinedNotebook
from torchsan.source.location import Location
from torchsan.source.notebook_json import with_sources

SAVED = r"""{ "metadata": {"source": "x += 1", "cells": []},
  "cells" : [
    {"source": ["x += 1"], "cell_type": "markdown"},
    {"outputs": [{"source": "x += 1", "text": "]}\"", "n": 1.0E+3}], "cell_type": "code", "source": [
        "s = '\u00e9\/\ud83d\ude00'\n",
        "x += 1  # \u00E9 \/"
      ]},
    {"cell_type": "code", "source": "%time y = 2\r\nz  = 'é'\u000ax += 1"}
  ]
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_edited_source_changes(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setattr(paths, "START", str(tmp_path))
    path, before = tmp_path / "a.ipynb", SAVED.replace("\n", newline).encode(encoding)
    after = SAVED.replace('"x += 1  #', '"x = x + 1\\n",\n        "x  #').replace("ax += 1", "ax = x + 1\\u000ax")
    after = after.replace("\n", newline).encode(encoding)
    path.write_bytes(before)
    notebook = JoinedNotebook.read(str(path))
    text = notebook.text.replace("x += 1", "x = x + 1\nx")
    assert "--- a/a.ipynb:cell 3\n" in unified_diff(notebook, text)
    write_source(notebook, text)
    assert path.read_bytes() == after
    if encoding != "utf-16":  # which git takes for binary
        path.write_bytes(before)
        subprocess.run(["git", "apply"], input=git_patch(notebook, text), cwd=tmp_path, check=True)
        assert path.read_bytes() == after


@given(st.text(), st.text(), st.booleans(), st.booleans(), st.sampled_from([None, 0, 1, "\t"]))
def test_the_file_is_what_its_writer_would_have_saved(old, new, is_list, ensure_ascii, indent):
    def saved(source):
        source = f"é\n{source}\n#"
        lines = [line + "\n" for line in source.split("\n")[:-1]] + ["#"]
        cell = {"cell_type": "code", "source": lines if is_list else source, "outputs": []}
        return json.dumps({"cells": [{"source": []}, cell]}, ensure_ascii=ensure_ascii, indent=indent).encode()

    assert with_sources(saved(old), {2: f"é\n{new}\n#"}) == saved(new)


@pytest.fixture
def notebook(tmp_path):
    sources = ["import os\n", "", "%%bash\nls", "def broken(", "a = 1\nb = 2"]
    cells = [{"cell_type": "code", "source": each} for each in sources]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    return JoinedNotebook.read(str(tmp_path / "a.ipynb"))


def test_places_in_cells_and_in_the_joined_text_correspond(notebook):
    in_cell = Location(notebook.path, 2, 1, 2, 6, cell=5)
    assert notebook.location(notebook.parse().body[-1]) == notebook.in_text(in_cell)
    assert notebook.text_of(notebook.in_text(in_cell)) == "b = 2"
    assert notebook.in_cell(notebook.in_text(in_cell)) == in_cell


def test_an_edit_may_not_break_a_cell_or_reach_across_two(notebook):
    for text in (notebook.text.replace("a = 1", "a = ("), notebook.text.replace("# %% the next", "", 1)):
        with pytest.raises(SourceError):
            replace(notebook, text=text).parse()


def test_a_notebook_that_was_saved_meanwhile_is_left(notebook):
    with open(notebook.path, "a") as file:
        file.write("\n")
    with pytest.raises(SourceError, match="changed since"):
        write_source(notebook, notebook.text.replace("a = 1", "a = 3"))
