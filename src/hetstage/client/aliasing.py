"""Whether a program can still write to a reserved array once that is read-only."""

import inspect
import sys
from types import FrameType


def may_be_aliased(array: object, references: int, frame: FrameType) -> bool:
    """False only if the program's `references` to the array are at most one variable of `frame`.

    Every slice, memoryview and tensor of it counts as one, and may be writable. The variable that
    `with ... as` has bound does too, but no count says whether the one reference is that.
    """
    if references != 1:
        return references > 1
    variables = frame.f_locals
    is_variable = id(array) in map(id, variables.values())
    # Before Python 3.13, a function's frame keeps this snapshot, and with it all that it holds.
    control: object = {}
    is_snapshot = frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict
    if is_snapshot and sys.getrefcount(variables) == sys.getrefcount(control) + 1:
        variables.clear()
    return not is_variable
