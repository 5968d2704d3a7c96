"""What a finding says besides its kind and line."""

import importlib
import pickle
import re
from pathlib import Path

import pytest
import torch
from support.programs import HOME, run

import torchsan


def only_finding(name):
    kind, program = name.split("/")
    (finding,) = run(HOME / kind.replace("-", "_") / "bad" / f"{program}.py", watched=True).report.findings
    return finding


def source_at(location):
    return Path(location.path).read_text().splitlines()[location.line - 1].strip()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("aliased-snapshot/best_state_dict", 1),
        ("aliased-snapshot/shallow_copy_then_save", 1),
        ("aliased-snapshot/reset_for_each_fold", 2),
        ("overlapping-write/assign_own_transpose", 1),
        ("overlapping-write/shift", 1),
        ("overlapping-write/symmetrise", 1),
        ("overlapping-write/history_shift", 5),
        ("lost-write/named_rows_in_a_loop", 3),
    ],
)
def test_each_event_is_counted_once(name, count):
    assert only_finding(name).count == count


@pytest.mark.parametrize(
    ("name", "path", "stored"),
    [
        ("cached_attention_weights", "model[1].last_weights", "self.last_weights = weights"),
        ("dictionary_entry", "features['last']", "features[name] = output"),
        ("beams", "beam['states'][0]", 'beam["states"].append(cell(torch.ones(2)))'),
        ("moved_parameter", "Scaled.scale", "self.scale = nn.Parameter(torch.ones(2)).to(torch.float64)"),
    ],
)
def test_deepcopy_names_the_tensor_and_where_it_was_stored(name, path, stored):
    finding = only_finding(f"nonleaf-deepcopy/{name}")
    assert finding.facts["path"] == path
    assert [source_at(each.location) for each in finding.related if each.role == "written"] == [stored]


@pytest.mark.parametrize(
    "name",
    [
        "inference-write/average_after_the_block",
        "lost-write/copy_into_listed_rows",
        "lost-write/data_assigned",
        "unused-result/attention_mask",
        "unused-result/second_underscore_missing",
    ],
)
def test_the_offered_line_cures_the_program(name, tmp_path):
    finding = only_finding(name)
    place, offered = finding.location, re.search(r": `(.*)`$", finding.help[0])[1]
    lines = Path(place.path).read_text().splitlines()
    line = lines[place.line - 1]
    lines[place.line - 1] = line[: place.column - 1] + offered + line[place.end_column - 1 :]
    (tmp_path / "cured.py").write_text("\n".join(["import copy", *lines]))
    cured = run(tmp_path / "cured.py", watched=True)
    assert (cured.error, cured.report.findings) == (None, [])


LIBRARY = """
def _double(x):
    return x.mul_(2)

def handles(x):
    try:
        return _double(x)
    except RuntimeError:
        return None

def handles_others(x):
    try:
        return _double(x)
    except KeyError:
        return None

def passes_on(x):
    try:
        return _double(x)
    except Exception:
        print("cleaning up")
        raise

def handles_some(x):
    try:
        return _double(x)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    name = f"library_{tmp_path.name}"
    (tmp_path / "site-packages" / f"{name}.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    return importlib.import_module(name)


def test_an_error_that_a_library_handles_is_no_finding(library):
    with torchsan.watch() as report:
        assert library.handles(torch.ones(2, requires_grad=True)) is None
    assert report.findings == []


@pytest.mark.parametrize("name", ["handles_others", "passes_on", "handles_some"])
def test_an_error_that_a_library_lets_out_is_one(library, name):
    with pytest.raises(RuntimeError, match="leaf Variable"), torchsan.watch() as report:
        getattr(library, name)(torch.ones(2, requires_grad=True))
    assert [(each.kind, each.count) for each in report.findings] == [("leaf-write", 1)]


def test_legacy_types_are_themselves_during_and_after_a_watch():
    kind, names = torch.FloatTensor, dict(vars(torch.cuda))
    with torchsan.watch():
        assert torch.FloatTensor is kind
        assert pickle.loads(pickle.dumps(torch.FloatTensor)) is kind
    assert vars(torch)["FloatTensor"] is kind
    assert vars(torch.cuda).keys() == names.keys()
