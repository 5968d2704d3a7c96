"""The checks of shared-storage, one for each place in which separate things turn out to be one memory."""

from torchsan.kinds.shared_storage.averages import SelfBlend
from torchsan.kinds.shared_storage.containers import SharedSlots
from torchsan.kinds.shared_storage.optimizer_state import SharedState
from torchsan.kinds.shared_storage.weights import SharedWeights

CHECKS = [SharedSlots, SelfBlend, SharedWeights, SharedState]
