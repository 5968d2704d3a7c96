"""Comments that silence a line: `# torchsan: ignore[KIND, ...]`, or `# torchsan: ignore` for every kind."""

import re
import tokenize
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsan.findings.registry import UnknownKind, lookup
from torchsan.source.lines import lines_at
from torchsan.source.location import Location

_IGNORE = re.compile(r"#\s*torchsan\s*:\s*ignore(?![\w-])\s*(?:\[(?P<kinds>[^\]#]*))?")


def is_ignored(kind: str, location: Location) -> bool:
    """Whether a comment on any line of the location silences this kind."""
    return any(names is None or kind in names for _, names in _comments_at(location))


def mistakes(location: Location) -> Iterator[str]:
    """A sentence for each mistyped kind in the location's ignore comments."""
    for line, names in _comments_at(location):
        for name in names or ():
            try:
                lookup(name)
            except UnknownKind as error:
                yield f"the ignore comment on line {line} has an {error}"


def _comments_at(location: Location) -> Iterator[tuple[int, list[str] | None]]:
    lines = lines_at(location)
    if not any("torchsan" in line for line in lines[location.line - 1 : location.end_line]):
        return
    comments = _comments(_Text(lines))
    for line in range(location.line, location.end_line + 1):
        for match in _IGNORE.finditer(comments.get(line, "")):
            yield line, None if match["kinds"] is None else re.findall(r"[^\s,'\"]+", match["kinds"])


class _Text:
    """Lines as the key of a cache. It goes by their identity, since a hash would read them all for each finding."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Text) and other.lines is self.lines


@lru_cache(maxsize=16)
def _comments(text: _Text) -> dict[int, str]:
    """The comment of each line, by the tokenizer: the same words in a string do not count."""
    lines, comments, start = text.lines, {}, 0
    while start < len(lines):
        reached = 0
        try:
            # Without indentation, so that starting again in the middle of a block is no error.
            for token in tokenize.generate_tokens((line.lstrip() + "\n" for line in lines[start:]).__next__):
                reached = token.end[0]
                if token.type == tokenize.COMMENT:
                    comments[start + token.start[0]] = token.string
            break
        except (tokenize.TokenError, SyntaxError):  # a notebook's magic, such as `!echo it's`
            start += max(reached, 1)
    return comments
