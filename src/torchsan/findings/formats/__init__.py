"""The output formats. Each module has a `render_report`, and loads only when it is asked for."""

from importlib import import_module

from torchsan.findings.contents import ReportContents
from torchsan.findings.formats.text import render_text

__all__ = ["FORMATS", "render", "render_text"]

FORMATS = ("text", "json", "sarif", "github")


def render(report: ReportContents, format: str) -> str:
    """The whole report in one of FORMATS, or as "html"."""
    text: str = import_module(f"{__name__}.{format}").render_report(report)
    return text
