"""The interpreter of `torchsan check`. It reads a program, emits events, and knows no kind. No torch."""
