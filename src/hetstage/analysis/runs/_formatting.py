"""Figures as people read them."""


def duration(seconds: float) -> str:
    for unit, size, least in (
        ("h", 3600, 2),
        ("min", 60, 10),
        ("s", 1, 0.9995),
        ("ms", 1e-3, 0.9995),
    ):
        if seconds >= least * size:
            return f"{seconds / size:{'.0f' if seconds >= 100 * size else '.3g'}} {unit}"
    return f"{seconds * 1e6:.0f} µs" if seconds else "0 s"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"
