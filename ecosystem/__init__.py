"""Runs torchsan on pinned public libraries, and compares what it says with a reviewed list."""
