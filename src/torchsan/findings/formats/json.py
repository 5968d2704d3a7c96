"""Findings as JSON, and back."""

import json
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any

from torchsan.findings.finding import Finding, Related
from torchsan.findings.registry import severity_of
from torchsan.findings.report import Report
from torchsan.findings.sample import Sample
from torchsan.source.location import Location
from torchsan.source.paths import absolute, shown

VERSION = 1

Json = dict[str, Any]


def render_report(report: Report) -> str:
    return dumps(report_to_json(report))


def report_to_json(report: Report, show: Callable[[str], str] = shown) -> Json:
    """Pass `show=str` to keep paths absolute, for a reader that started in another directory."""
    document = {
        "version": VERSION,
        "findings": [finding_to_json(finding, show) for finding in report.findings],
        "hints": [finding_to_json(hint, show) for hint in report.hints],
        "faults": report.faults,
        "problems": report.problems,
    }
    if report.uncovered:
        document["uncovered"] = report.uncovered
    if report.protected is not None:
        document["protected"] = [
            {"location": location_to_json(location, show), "writes": writes, "bytes": size}
            for location, writes, size in report.protected
        ]
    if report.sample is not None:
        document["sample"] = asdict(report.sample)
    return document


def report_from_json(document: Json) -> Report:
    """Relative paths are taken from the start directory, as they were written."""
    if not isinstance(document, dict) or document.get("version") != VERSION:
        raise ValueError(f"not a torchsan report of version {VERSION}")
    report = Report()
    report.findings = [finding_from_json(finding) for finding in document["findings"]]
    report.hints = [replace(finding_from_json(hint), is_hint=True) for hint in document.get("hints", [])]
    report.faults, report.problems = document.get("faults", []), document.get("problems", [])
    report.uncovered = document.get("uncovered", [])
    if "protected" in document:
        report.protected = [
            (location_from_json(entry["location"]), entry["writes"], entry["bytes"]) for entry in document["protected"]
        ]
    if sample := document.get("sample"):
        report.sample = Sample(**{field.name: sample[field.name] for field in fields(Sample) if field.name in sample})
    return Report.merged([report])  # which indexes the findings, so that repeats can be added


def dumps(document: object) -> str:
    """JSON that is safe to print: ASCII only, and with no `##[` for a CI runner to obey."""
    return json.dumps(document, indent=2).replace("##", "#\\u0023")


def finding_to_json(finding: Finding, show: Callable[[str], str] = shown) -> Json:
    return {
        "kind": finding.kind,
        "severity": severity_of(finding.kind),
        "message": finding.message,
        "label": finding.label,
        "help": finding.help,
        "notes": finding.notes,
        "count": finding.count,
        "location": location_to_json(finding.location, show),
        "related": [
            {"role": other.role, "message": other.message, "location": location_to_json(other.location, show)}
            for other in finding.related
        ],
        "module": finding.module,
        "ranks": finding.ranks,
        "picture": None if finding.picture is None else finding.picture.to_json(),
        "facts": finding.facts,
    }


def finding_from_json(data: Json) -> Finding:
    known = {field.name: data[field.name] for field in fields(Finding) if field.name in data}
    known["location"] = location_from_json(data["location"])
    known["related"] = [
        Related(other["role"], other["message"], location_from_json(other["location"]))
        for other in data.get("related", ())
    ]
    if data.get("picture") is not None:
        from torchsan.regions.picture import Picture

        known["picture"] = Picture.from_json(data["picture"])
    return Finding(**known)


def location_to_json(location: Location, show: Callable[[str], str] = shown) -> Json:
    return {key: value for key, value in asdict(location).items() if value is not None} | {"path": show(location.path)}


def location_from_json(data: Json) -> Location:
    known: Json = {field.name: data.get(field.name) for field in fields(Location)}
    known["path"] = absolute(data["path"])
    return Location(**known)
