"""The cases of `benchmarks.kernels`. Each moves 128 MiB or more."""

from dataclasses import dataclass

import numpy as np

from hetstage.arrays.layout import OrderLike


@dataclass(frozen=True)
class Copy:
    """A box of a C-order array, copied to a dense array in `layout`."""

    shape: tuple[int, ...]
    dtype: str
    layout: OrderLike = "F"
    within: tuple[int, ...] | None = None
    """The shape of the array that has the box at its centre, if the box is not all of it."""

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        within = f" of {'x'.join(map(str, self.within))}" if self.within else ""
        return f"{shape}{within} {self.dtype} to {self.layout}"


COPIES = [
    # Two dimensions.
    Copy((8192, 16384), "u1"),
    Copy((11587, 11593), "u1"),
    Copy((8192, 8192), "u2"),
    Copy((8191, 8209), "u2"),
    Copy((4096, 8192), "f4"),
    Copy((5791, 5801), "f4"),
    Copy((4096, 4096), "f8"),
    Copy((4099, 4111), "f8"),
    Copy((2048, 4096), "c16"),
    Copy((2897, 2903), "c16"),
    # Short axes.
    Copy((5_600_001, 3), "f8"),
    Copy((3, 5_600_001), "f8"),
    Copy((11_200_001, 3), "f4"),
    Copy((3, 11_200_001), "f4"),
    Copy((33_554_432, 2), "u2"),
    Copy((1_900_001, 9), "f8"),
    Copy((6689, 6691, 3), "u1", (2, 0, 1)),
    Copy((3, 6689, 6691), "u1", (1, 2, 0)),
    Copy((2371, 2377, 3), "f8", (1, 0, 2)),
    # Three dimensions.
    Copy((512, 512, 512), "u1"),
    Copy((401, 409, 419), "u2"),
    Copy((256, 512, 256), "f4"),
    Copy((321, 323, 325), "f4", (0, 2, 1)),
    Copy((256, 512, 256), "f8"),
    Copy((250, 501, 263), "f8"),
    Copy((256, 256, 256), "f8", (1, 0, 2)),
    Copy((251, 257, 263), "f8", (2, 0, 1)),
    Copy((201, 203, 207), "c16", (1, 2, 0)),
    # Four to six.
    Copy((64, 64, 64, 64), "f8"),
    Copy((149, 151, 151, 5), "f8"),
    Copy((32, 67, 125, 127), "f4", (0, 2, 3, 1)),
    Copy((32, 32, 32, 32, 32), "f4"),
    Copy((23, 29, 31, 27, 31), "f8", (3, 0, 4, 2, 1)),
    Copy((16, 16, 16, 16, 16, 16), "f8"),
    Copy((15, 17, 19, 21, 19, 19), "f4", (5, 1, 3, 0, 4, 2)),
    # Boxes of larger arrays.
    Copy((256, 256, 256), "f8", "C", within=(258, 258, 258)),
    Copy((256, 256, 256), "f8", "F", within=(258, 258, 258)),
    Copy((323, 323, 323), "f4", "F", within=(400, 400, 400)),
    Copy((512, 512, 64), "f8", "C", within=(512, 512, 128)),
    Copy((6000, 11200), "u2", "F", within=(8192, 16384)),
]

# The two arrays that `benchmarks.exchange` passes between processes.
EXCHANGED = [(256, 512, 256), (250, 501, 263)]

RECORD_BYTES = 128 << 20
RECORDS = {
    "3 f8": np.dtype("f8,f8,f8"),
    "4 f4": np.dtype("f4,f4,f4,f4"),
    "7 f4, i8": np.dtype("f4,f4,f4,f4,f4,f4,f4,i8"),
    "f8, i4, u1, packed": np.dtype("f8,i4,u1"),
    "u1, f8, i2, padded": np.dtype("u1,f8,i2", align=True),
    "3-vectors of f8 and f4, i8": np.dtype("(3,)f8,(3,)f4,i8"),
    "16 f8": np.dtype(",".join(["f8"] * 16)),
}
