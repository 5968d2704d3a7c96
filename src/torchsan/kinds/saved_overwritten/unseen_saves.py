"""Explains the error where no saved-tensor hook of ours saw the save."""

from torchsan.checks.base import Reporter, related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.recent_writes import RecentWrites
from torchsan.kinds.saved_overwritten import KIND, NEEDED, Facts, cures
from torchsan.kinds.saved_overwritten.conflicts import COMPILED
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.sites import CallSite


class UnseenSave(ErrorCheck):
    """Goes by the error's text, for saves in one compiled graph, inside torch.func, or from before the watch."""

    kind = KIND
    needs = (RecentWrites,)

    def __init__(self, reporter: Reporter, recent: RecentWrites) -> None:
        super().__init__(reporter)
        self._recent = recent.writes

    def explain(self, failure: Failure) -> None:
        if error_texts.is_from_compiler(failure.error) and error_texts.is_saved_overwritten(failure.error):
            self.found(
                CallSite(failure.site.code, failure.site.lasti),
                "the save and the write are both in here",
                facts=Facts(unseen_write="compiled"),
                notes=[COMPILED, "protect() cannot reach inside one compiled graph"],
                error=failure.error,
            )
        elif mismatch := error_texts.version_mismatch(failure.error):
            self._unhooked(failure, mismatch)

    def _unhooked(self, failure: Failure, mismatch: error_texts.VersionMismatch) -> None:
        versions = range(mismatch.saved, mismatch.current)
        writes = [each for each in self._recent if each.numel == mismatch.numel and each.version in versions]
        if writes:
            site = writes[-1].site
            marked = node_of(site)
            overwrite = cures.Overwrite(Facts(), marked, marked if site.is_direct else None, None)
            self.found(
                site,
                "the last write to a tensor of that size and version",
                also=related("needed", NEEDED, failure.site),
                notes=["the save was not seen: it was made inside a torch.func transform, or before the watch began"],
                help=cures.help_for(overwrite),
                error=failure.error,
            )
