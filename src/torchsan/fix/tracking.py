"""Follows a finding across an edit, to tell whether a later run's finding is the same one."""

from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.findings.registry import KINDS
from torchsan.fix.draft import Draft, line_at
from torchsan.source.location import Location
from torchsan.syntax.code import Change


class FindingTracker(NamedTuple):
    """Maps the locations of one draft to those of the draft that `changes` make of it."""

    before: Draft
    after: Draft
    changes: list[Change]

    def is_same_finding(self, old: Finding, new: Finding) -> bool:
        """An overwritten save is the same only if the same call saved it, since one write may spoil several."""
        is_save = KINDS[old.kind].is_cured_by_protect and KINDS[new.kind].is_cured_by_protect
        if (old.kind != new.kind and not is_save) or old.module != new.module:
            return False
        if not self.corresponds(old.location, new.location):
            return False
        pairs = list(zip(saving_calls(old), saving_calls(new), strict=False)) if is_save else []
        has_same_facts = all(old.facts.get(key) == new.facts.get(key) for key in KINDS[old.kind].identifying_facts)
        return all(has_same_facts and self.corresponds(*pair) for pair in pairs)

    def shares_write_or_save(self, old: Finding, new: Finding) -> bool:
        """Whether two overwritten saves have the write or the saving call in common."""
        if not KINDS[new.kind].is_cured_by_protect or new.module:  # many modules run from one line
            return False
        return any(
            self.corresponds(a, b)
            for a in (old.location, *saving_calls(old))
            for b in (new.location, *saving_calls(new))
        )

    def corresponds(self, old: Location, new: Location) -> bool:
        """Whether the new range lies in what has become of the old one."""
        path = line_at(old).path
        if path != line_at(new).path or path not in self.after.texts:
            return old == new
        start, end = self.before.source(path).span(old)
        edits = [change.edit for change in self.changes if change.path == path]
        for edit in edits:
            if edit.start < end and start < edit.end:
                start, end = min(start, edit.start), max(end, edit.end)
        growth = [(edit, self._length(path, edit.text) - (edit.end - edit.start)) for edit in edits]
        new_start = start + sum(size for edit, size in growth if edit.end <= start and edit.start < start)
        new_end = end + sum(size for edit, size in growth if edit.end <= end)
        first, last = self.after.source(path).span(new)
        return first < new_end and new_start < last

    def is_in_new_text(self, new: Location) -> bool:
        """Whether the range holds text that the edit put there."""
        path = line_at(new).path
        if path not in self.after.texts:
            return False
        first, last = self.after.source(path).span(new)
        shift = 0
        for edit in sorted({change.edit for change in self.changes if change.path == path}):
            length = self._length(path, edit.text)
            if first < edit.start + shift + length and edit.start + shift < last:
                return True
            shift += length - (edit.end - edit.start)
        return False

    def _length(self, path: str, text: str) -> int:
        return len(text.replace("\r\n", "\n").replace("\n", self.before.source(path).newline))


def saving_calls(finding: Finding) -> list[Location]:
    return [each.location for each in finding.related if each.role == "saved"]
