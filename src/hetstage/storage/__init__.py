"""Storage as memory."""

from hetstage.base import lazy

__all__ = ["Mapped", "Memory", "Staged", "Window", "allocate_memory", "allocate_window", "ummap"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hetstage.storage._mapped import Mapped, ummap
    from hetstage.storage._targets import Staged
    from hetstage.storage._windows import Memory, Window, allocate_memory, allocate_window
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "_mapped": ["Mapped", "ummap"],
            "_targets": ["Staged"],
            "_windows": ["Memory", "Window", "allocate_memory", "allocate_window"],
        },
    )
