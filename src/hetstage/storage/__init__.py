"""Storage as memory."""

from hetstage.storage._mapped import Mapped, ummap
from hetstage.storage._targets import Staged

__all__ = ["Mapped", "Staged", "ummap"]
