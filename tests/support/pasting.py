"""Follows a line of help to the letter, as a user would. It shares no code with what writes the help.

A line that gives code is `ADVICE: CHANGE`, or several changes joined by ", and ". A change is one of:

    `NEW`                                   in place of the statement that the finding marks
    replace `OLD` with `NEW` on line N      OLD stands once in the statement at that line
    add `NEW` before line N                 or `after`; indented like the statement at that line
"""

import ast
import re
import textwrap

_START_OF_CODE = re.compile(r": (?=(?:replace |add )?`)")
_CHANGE = re.compile(
    r"(?:`(?P<statement>[^`]+)`"
    r"|replace `(?P<old>[^`]+)` with `(?P<new>[^`]*)` on line (?P<on>\d+)"
    r"|add `(?P<added>[^`]+)` (?P<side>before|after) line (?P<beside>\d+))"
    r"(?:, and |$)"
)


def gives_code(help_line):
    return _START_OF_CODE.search(help_line) is not None


def paste(help_line, source, location):
    """The source with the help pasted in, and the line to which the location has moved."""
    text = _Text(source)
    edits = [text.edit_for(change, location) for change in _changes(help_line)]
    line = location.line
    for start, end, new in sorted(edits, reverse=True):
        if end <= text.offset(location.line, 0):
            line += new.count("\n") - source.count("\n", start, end)
        source = source[:start] + new + source[end:]
    return source, line


def _changes(help_line):
    position = _START_OF_CODE.search(help_line).end()
    while position < len(help_line):
        change = _CHANGE.match(help_line, position)
        assert change, f"this has none of the forms of help that can be pasted: {help_line[position:]}"
        yield change
        position = change.end()


class _Text:
    """A program's source, in ASCII. An edit of it is a start, an end, and the text to put between them."""

    def __init__(self, source):
        self.source, self.lines = source, source.splitlines(keepends=True)
        self.statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]

    def offset(self, line, column):
        return sum(map(len, self.lines[: line - 1])) + column

    def edit_for(self, change, location):
        if change["statement"]:
            marked = self.offset(location.line, location.column - 1)
            statement = [each for each in self.statements if marked in range(*self._span(each))][-1]
            return *self._span(statement), self._indented(change["statement"], statement).lstrip()
        if change["old"]:
            start, end = self._span(self._statement_at(int(change["on"])))
            count = self.source.count(change["old"], start, end)
            assert count == 1, f"`{change['old']}` stands {count} times in the statement on line {change['on']}"
            start = self.source.index(change["old"], start)
            return start, start + len(change["old"]), change["new"]
        statement = self._statement_at(int(change["beside"]))
        position = self.offset(statement.lineno if change["side"] == "before" else statement.end_lineno + 1, 0)
        return position, position, self._indented(change["added"], statement) + "\n"

    def _statement_at(self, line):
        """The innermost one, which `ast.walk` gives last."""
        spanning = [each for each in self.statements if each.lineno <= line <= each.end_lineno]
        assert spanning, f"there is no statement on line {line}"
        return spanning[-1]

    def _span(self, node):
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno, node.end_col_offset)

    def _indented(self, code, statement):
        return textwrap.indent(code, re.match(" *", self.lines[statement.lineno - 1])[0])
