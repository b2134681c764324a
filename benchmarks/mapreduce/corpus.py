"""Text whose words follow Zipf's law, and its counts by `collections.Counter`."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

_WIDTH = 24
_WORDS_A_LINE = 12


def cached(folder: Path, size_bytes: int) -> tuple[Path, str]:
    """The text, of at least that size, and the digest of its counts."""
    text = folder.absolute() / f"zipf-{size_bytes}.txt"
    counts = text.with_suffix(".sha256")
    if not (text.exists() and counts.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        cuts = _write(text, size_bytes)
        with ProcessPoolExecutor() as pool:
            parts = min(pool._max_workers, len(cuts) - 1)
            shares = [list(itertools.pairwise(cuts))[n::parts] for n in range(parts)]
            counts.write_text(digest(sum(pool.map(_count, [text] * parts, shares), Counter())))
    return text, counts.read_text()


def digest(counts: Mapping[bytes, int]) -> str:
    """Of the file that `hetstage wordcount` must write."""
    return hashlib.sha256(
        b"".join(b"%s\t%d\n" % pair for pair in sorted(counts.items()))
    ).hexdigest()


def _write(path: Path, size_bytes: int) -> list[int]:
    """Word k of a million has a share of about 1/k. As in English, rare words are longer."""
    random, vocabulary = np.random.default_rng(0), min(10**6, size_bytes // 64)
    mean_sizes = 1 + 0.5 * np.log(np.arange(1, vocabulary + 1))
    sizes = np.minimum(1 + random.poisson(mean_sizes), _WIDTH - 1)
    letters = random.integers(ord("a"), ord("z") + 1, (vocabulary, _WIDTH), np.uint8)
    letters[np.arange(_WIDTH) >= sizes[:, None]] = 0
    letters[:, -1] = ord(" ")
    cuts = [0]
    with path.open("wb") as file:
        while cuts[-1] < size_bytes:
            draws = random.random(_WORDS_A_LINE << 14)
            words = letters.take(
                np.exp(draws * np.log(vocabulary + 1)).astype(int) - 1, 0, mode="clip"
            )
            words[_WORDS_A_LINE - 1 :: _WORDS_A_LINE, -1] = ord("\n")
            cuts.append(cuts[-1] + file.write(words.tobytes().translate(None, b"\0")))
    return cuts


def _count(path: Path, spans: list[tuple[int, int]]) -> Counter[bytes]:
    counts: Counter[bytes] = Counter()
    with path.open("rb") as file:
        for start, stop in spans:
            file.seek(start)
            counts.update(file.read(stop - start).split())
    return counts
