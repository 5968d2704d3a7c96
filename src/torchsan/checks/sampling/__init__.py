"""`run --sample`: watches the start of a program, and then short windows of it."""

from torchsan.checks.sampling.sampler import Sampler

__all__ = ["Sampler"]
