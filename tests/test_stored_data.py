"""What torchsan 0.1.0 wrote or read must keep opening.

The files in data/v1 came from that release, and are never regenerated. One path in run.json, that of PyTorch, was
changed afterwards. A new format gets a new folder.
"""

import json
from pathlib import Path

import pytest
import torch
from support.stored_layers import layers

from torchsan.findings.formats import FORMATS, render
from torchsan.findings.formats.json import report_from_json
from torchsan.findings.settings import Settings

V1 = Path(__file__).parent / "data" / "v1"
REPORTS = ["run.json", "protect.json", "check.json"]


def stored(name):
    return json.loads((V1 / name).read_text())


def without_new_fields(new, old):
    """Later versions may add fields."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_fields(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list):
        return [without_new_fields(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_every_setting_keeps_its_meaning():
    settings = Settings.load(V1)
    assert (len(settings.select), settings.ignore) == (17, {"unused-result", "index-type"})
    assert {kind for kind in settings.select if not settings.wants(kind)} == settings.ignore

    def silenced(path):
        return {kind for kind in settings.select - settings.ignore if not settings.wants(kind, str(V1 / path))}

    assert silenced("benchmarks/speed.py") == {"uninitialized-read", "lost-write"}
    assert silenced("third_party/a.py") == silenced("lib/a_pb2.py") == settings.select - settings.ignore
    assert silenced("train.py") == silenced("lib/third_party/a.py") == silenced("keep_pb2.py") == set()


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_loses_nothing(name):
    again = json.loads(render(report_from_json(stored(name)), "json"))
    assert without_new_fields(again, stored(name)) == stored(name)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", REPORTS)
def test_a_report_can_be_shown_in_every_format(name, format):
    text = render(report_from_json(stored(name)), format)
    for finding in stored(name)["findings"]:
        assert finding["message"] in text
        assert finding["location"]["path"] in text


def test_findings_come_back_as_objects():
    sliced, in_module, _ = report_from_json(json.loads((V1 / "run.json").read_text())).findings
    assert (sliced.count, sliced.ranks, sliced.location.line, sliced.location.function) == (2, [1], 7, "forward")
    assert (sliced.picture.shape, sliced.picture.rows) == ((4, 6), ("......", "..####", "..####", "......"))
    assert in_module.module == "2: ReLU(inplace=True)"
    assert [other.role for other in in_module.related] == ["saved", "needed", "library"]
    assert report_from_json(json.loads((V1 / "check.json").read_text())).findings[0].location.cell == 2
    protected = report_from_json(stored("protect.json")).protected
    assert [(location.line, writes, size) for location, writes, size in protected] == [(7, 2, 192), (12, 2, 16)]


@pytest.mark.parametrize("name", layers())
def test_a_state_dict_gives_the_same_layer(name):
    saved, (layer, _) = torch.load(V1 / "layers.pt", weights_only=True)[name], layers()[name]
    layer.load_state_dict(saved["state"])
    torch.testing.assert_close(layer(saved["input"]), saved["output"])
