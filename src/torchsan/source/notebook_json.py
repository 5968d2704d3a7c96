"""Puts new source into some cells of a notebook's JSON, and keeps every other byte of it."""

import codecs
import difflib
import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_SPACE = re.compile(r"[ \t\r\n]*")
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
"""One character of a JSON string, as it is spelt."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class _Value(NamedTuple):
    """The range of text that one JSON value covers, with its key if it is a member of an object."""

    key: str | None
    start: int
    end: int


def with_sources(data: bytes, sources: Mapping[int, str]) -> bytes:
    """`data` is a valid notebook. `sources` are by cell number, which counts all cells from 1."""
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = marks.get(data[:2], "utf-8")  # each keeps a byte order mark as a character
    text = data.decode(encoding)
    cells = list(_values_in(text, _member(text, text.index("{"), "cells").start))
    is_ascii = text.removeprefix("\ufeff").isascii()
    for number in sorted(sources, reverse=True):
        old = _member(text, cells[number - 1].start, "source")
        text = text[: old.start] + _rewritten(text[old.start : old.end], sources[number], is_ascii) + text[old.end :]
    return text.encode(encoding)


def _member(text: str, start: int, key: str) -> _Value:
    """The last with that key, as JSON readers take it."""
    return [each for each in _values_in(text, start) if each.key == key][-1]


def _values_in(text: str, start: int) -> Iterator[_Value]:
    """Those of the object or list that opens at `start`."""
    decode = json.JSONDecoder().raw_decode
    at = _after_space(text, start + 1)
    while text[at] not in "]}":
        key = None
        if text[start] == "{":
            key, at = decode(text, at)
            at = _after_space(text, _after_space(text, at) + 1)  # past the colon
        end = decode(text, at)[1]
        yield _Value(key, at, end)
        at = _after_space(text, end)
        if text[at] == ",":
            at = _after_space(text, at + 1)


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _rewritten(old: str, source: str, is_ascii: bool) -> str:
    """A string stays a string, and a list a list with the same layout."""
    if old.startswith('"'):
        return '"' + "".join(_spelt(_lines_of(old[1:-1]), source, is_ascii)) + '"'
    items = list(_values_in(old, 0))
    lines = _spelt([old[each.start + 1 : each.end - 1] for each in items], source, is_ascii)
    if not items or not lines:
        return "[" + ", ".join(f'"{line}"' for line in lines) + "]"
    opening, closing = old[: items[0].start], old[items[-1].end :]
    separator = old[items[0].end : items[1].start] if len(items) > 1 else "," + opening[1:]
    return opening + separator.join(f'"{line}"' for line in lines) + closing


def _lines_of(string: str) -> list[str]:
    lines = [""]
    for character in _CHARACTER.findall(string):
        lines[-1] += character
        if _decoded(character) == "\n":
            lines.append("")
    return lines


def _spelt(old_lines: list[str], source: str, is_ascii: bool) -> list[str]:
    """The source's lines as JSON spells them. An old line keeps its escapes, and a new one uses the cell's."""
    spellings = {_decoded(each): each for line in old_lines for each in _CHARACTER.findall(line)}
    new_lines = _LINE.findall(source)
    lines = [
        "".join(spellings.get(each) or json.dumps(each, ensure_ascii=is_ascii)[1:-1] for each in line)
        for line in new_lines
    ]
    matcher = difflib.SequenceMatcher(None, list(map(_decoded, old_lines)), new_lines, autojunk=False)
    for old, new, size in matcher.get_matching_blocks():
        lines[new : new + size] = old_lines[old : old + size]
    return lines


def _decoded(spelling: str) -> str:
    text: str = json.loads(f'"{spelling}"')
    return text
