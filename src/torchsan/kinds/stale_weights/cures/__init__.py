"""Writes and proves the two cures of `fix --choose`. `search.py` says how the parts work together."""
