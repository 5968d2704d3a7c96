"""Findings as GitHub Actions annotations: one workflow command a line."""

from torchsan.findings.contents import ReportContents
from torchsan.findings.finding import Finding
from torchsan.findings.formats.escape import inert, inert_lines
from torchsan.findings.formats.layout import place, remarks
from torchsan.findings.formats.repository import from_root, repository_root
from torchsan.findings.formats.text import sample_lines
from torchsan.findings.registry import severity_of

_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render_report(report: ReportContents) -> str:
    root = repository_root(finding.location.path for finding in report.findings_and_hints)
    lines = [_annotation(finding, root) for finding in report.findings_and_hints]
    lines += [_command("error", {"title": "torchsan: not checked"}, problem) for problem in report.problems]
    lines += [_command("warning", {"title": "a fault in torchsan itself"}, fault) for fault in report.faults]
    lines += [_command("warning", {"title": "torchsan: not covered"}, gap) for gap in report.uncovered]
    lines += [_command("notice", {"title": "torchsan: sampled"}, line) for line in sample_lines(report)]
    return "\n".join(lines)


def _annotation(finding: Finding, root: str) -> str:
    at = finding.location
    properties: dict[str, object] = {"title": f"torchsan ({finding.kind})", "file": from_root(at.path, root)}
    if at.cell is None:  # a cell's lines are not the file's; the message names them
        properties |= {"line": at.line, "endLine": at.end_line}
        if at.line == at.end_line:  # GitHub takes columns only within one line
            properties |= {"col": at.column, "endColumn": at.end_column}
    lines = [f"{place(at, root=root)}: {finding.message}", finding.label]
    lines += [f"{place(other.location, root=root)}: {other.message}" for other in finding.related]
    lines += [f"{title}: {text}" for title, text in remarks(finding)]
    level = "notice" if finding.is_hint else severity_of(finding.kind)
    return _command(level, properties, "\n".join(filter(None, lines)))


def _command(name: str, properties: dict[str, object], message: str) -> str:
    pairs = ",".join(f"{key}={inert(str(value)).translate(_PROPERTY)}" for key, value in properties.items())
    return f"::{name} {pairs}::" + "\n".join(inert_lines(message)).translate(_DATA)
