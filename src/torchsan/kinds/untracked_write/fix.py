"""The edits are those of saved-overwritten."""

from torchsan.kinds.saved_overwritten.fix import propose

__all__ = ["propose"]
