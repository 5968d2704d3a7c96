"""A stand-in CUDA device for a CPU-only PyTorch. Importing it changes nothing until `install()`. See README.md."""

from simcuda.loading import install, is_installed
from simcuda.streams import checking_streams, logging_streams, races_in
from simcuda.syncs import busy, recording

__all__ = ["busy", "checking_streams", "install", "is_installed", "logging_streams", "races_in", "recording"]
