"""Storage as memory."""

from hetstage.storage._mapped import Mapped, ummap
from hetstage.storage._targets import Staged
from hetstage.storage._windows import Memory, Window, allocate_memory, allocate_window

__all__ = ["Mapped", "Memory", "Staged", "Window", "allocate_memory", "allocate_window", "ummap"]
