"""Findings as SARIF 2.1.0, for code scanning services and editors."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchsan import __version__
from torchsan.findings.contents import ReportContents
from torchsan.findings.finding import Finding
from torchsan.findings.formats.escape import inert_lines
from torchsan.findings.formats.json import Json, dumps
from torchsan.findings.formats.layout import place, remarks
from torchsan.findings.formats.repository import from_root, repository_root
from torchsan.findings.formats.text import sample_lines
from torchsan.findings.kind import Kind
from torchsan.findings.registry import KINDS, severity_of
from torchsan.source.location import Location

_ROOT = "%SRCROOT%"
# In a SARIF message, `[text](target)` is a link and `{0}` a placeholder.
_LITERAL = {"](": "]\\(", "{": "{{", "}": "}}"}
_LITERAL_IN_LINK = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def render_report(report: ReportContents) -> str:
    kinds = sorted({finding.kind for finding in report.findings_and_hints} & KINDS.keys())
    root = repository_root(finding.location.path for finding in report.findings_and_hints)
    notices = [{"level": "error", "message": _message(text)} for text in (*report.problems, *report.faults)]
    gaps = [{"level": "warning", "message": _message(f"not covered: {gap}")} for gap in report.uncovered]
    gaps += [{"level": "note", "message": _message(line)} for line in sample_lines(report)]
    run = {
        "tool": {"driver": {"name": "torchsan", "version": __version__, "rules": [_rule(KINDS[k]) for k in kinds]}},
        "originalUriBaseIds": {_ROOT: {"uri": Path(root).as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": not notices, "toolExecutionNotifications": notices + gaps}],
        "results": [_result(finding, root) for finding in report.findings_and_hints],
    }
    return dumps({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _rule(kind: Kind[Any]) -> Json:
    return {
        "id": kind.name,
        "shortDescription": {"text": kind.summary},
        "fullDescription": _message(kind.description()),
        "help": {"text": f"Run `torchsan explain {kind.name}`.", "markdown": kind.page()},
        "defaultConfiguration": {"level": kind.severity},
    }


def _result(finding: Finding, root: str) -> Json:
    lines = [_literal(each) for each in (_with_cell(finding.message, finding.location, root), finding.label) if each]
    others = []
    for number, other in enumerate(finding.related, 1):
        text = other.message or other.role
        # GitHub shows a related place only if the message links to it.
        lines.append(f"{_link(place(other.location, root=root), number)}: {_literal(text)}")
        message = _message(_with_cell(text, other.location, root))
        others.append({"id": number, "message": message} | _location(other.location, root))
    lines += [_literal(f"{title}: {text}") for title, text in remarks(finding)]
    return {
        "ruleId": finding.kind,
        "level": "note" if finding.is_hint else severity_of(finding.kind),
        "message": {"text": "\n".join(lines)},
        "locations": [_location(finding.location, root)],
        "relatedLocations": others,
        "occurrenceCount": finding.count,
    }


def _location(at: Location, root: str) -> Json:
    path = from_root(at.path, root)
    if os.path.isabs(path):
        artifact = {"uri": Path(path).as_uri()}
    else:
        artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": _ROOT}
    region = {"startLine": at.line, "startColumn": at.column, "endLine": at.end_line, "endColumn": at.end_column}
    # A cell's lines are not the file's, so they stand in the message and the properties.
    location: Json = {
        "physicalLocation": {"artifactLocation": artifact, "region": {"startLine": 1} if at.cell else region}
    }
    if at.cell:
        location["properties"] = {"cell": at.cell, **region}
    if at.function:
        location["logicalLocations"] = [{"fullyQualifiedName": at.function, "kind": "function"}]
    return location


def _with_cell(text: str, at: Location, root: str) -> str:
    return f"{place(at, root=root)}: {text}" if at.cell else text


def _message(text: str) -> Json:
    return {"text": _literal(text)}


def _literal(text: str) -> str:
    text = "\n".join(inert_lines(text))
    for active, literal in _LITERAL.items():
        text = text.replace(active, literal)
    return text


def _link(inert_text: str, location_id: int) -> str:
    return f"[{inert_text.translate(_LITERAL_IN_LINK)}]({location_id})"
