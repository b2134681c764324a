"""The environment that turns the connector on. csrc/hdf5/service/settings.cpp reads it."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

from hetstage.errors import HetstageError, WorkflowError
from hetstage.programs.preload import preloading

MODES = ("memory", "both", "file")
CONNECTOR = Path(__file__).absolute().parents[1] / "lib" / "hdf5" / "libhetstage_hdf5.so"
# What HDF5 searches for filters when no path is set.
_DEFAULT_PLUGINS = "/usr/local/hdf5/lib/plugin"


class DatasetRule(SimpleNamespace):
    """For the datasets whose paths `pattern` matches. With no `mode` they have their file's."""

    def __init__(self, pattern: str, mode: str | None = None, shallow: bool = False) -> None:
        if not pattern.startswith(("/", "*")) or not pattern.isprintable():
            raise WorkflowError(
                f"{pattern!r} matches no dataset. Start from the root, like '/fields/*'."
            )
        self.pattern, self.mode, self.shallow = pattern, mode, shallow


class Rule(SimpleNamespace):
    """The files that `pattern` matches are staged in `mode`, but for what `datasets` says.

    Of rules for files, and of those for a file's datasets, the first that matches counts.
    """

    def __init__(
        self, pattern: str, mode: str = "memory", datasets: Sequence[DatasetRule] = ()
    ) -> None:
        if not pattern or not pattern.isprintable():
            raise WorkflowError(f"{pattern!r} matches no file. Give a pattern, like 'plt*.h5'.")
        self.pattern, self.mode, self.datasets = pattern, mode, datasets


def parse_rules(texts: Sequence[str]) -> list[Rule]:
    """From FILES[=MODE] and FILES:/DATASETS[=MODE][,shallow], where `=shallow` will do too."""
    modes: dict[str, str] = {}
    datasets: dict[str, list[DatasetRule]] = {}
    for text in texts:
        patterns, mode, shallow = _split_options(text)
        files, colon, path = patterns.partition(":/")
        datasets.setdefault(files, [])
        if colon or shallow:
            datasets[files].append(DatasetRule("/" + path if colon else "*", mode, shallow))
        if not colon:
            modes.setdefault(files, mode or "memory")
    return [Rule(files, modes.get(files, "memory"), tuple(own)) for files, own in datasets.items()]


def _split_options(text: str) -> tuple[str, str | None, bool]:
    patterns, equals, options = text.rpartition("=")
    if not equals or not options.replace(",", "").isalpha():
        return text, None, False
    words = options.split(",")
    mode = ",".join(word for word in words if word != "shallow")
    if mode and mode not in MODES:
        raise WorkflowError(
            f"{text}: {mode!r} is no mode. Use one of: {', '.join(MODES)}; or shallow; "
            "or a mode and shallow, like both,shallow."
        )
    return patterns, mode or None, "shallow" in words


def environment(
    rules: Sequence[Rule],
    root: Path,
    inherited: Mapping[str, str],
    wait_seconds: float | None = None,
    threshold_bytes: int | None = None,
    role: str = "program",
) -> dict[str, str]:
    """What to add to `inherited`. Files below `root` are named by their paths from there.

    The `role` of a workflow's task is "task", and that of the job that writes files out "outputs".
    """
    if not CONNECTOR.is_file():
        raise HetstageError(f"there is no {CONNECTOR}. Reinstall hetstage, or run `make build`.")
    if (other := inherited.get("HDF5_VOL_CONNECTOR", "")) not in ("", "native", "hetstage"):
        raise WorkflowError(
            f"HDF5_VOL_CONNECTOR is {other!r}, and HDF5 takes only one connector. Unset it."
        )
    root = root.resolve()
    if ":" in str(CONNECTOR) or "\n" in str(root):
        raise WorkflowError(f"{CONNECTOR} has a ':', or {root} a line break. Use other folders.")
    lines = [f"root {root}", f"role {role}"]
    if wait_seconds is not None and math.isfinite(wait_seconds):
        lines.append(f"wait {wait_seconds}")
    if threshold_bytes is not None:
        lines.append(f"threshold {threshold_bytes}")
    for rule in rules:
        lines.append(f"{rule.mode} {anchored(rule.pattern, root)}")
        lines += [
            f"{'shallow' if own.shallow else 'deep'} {own.mode or rule.mode} {own.pattern}"
            for own in rule.datasets
        ]
    plugins = inherited.get("HDF5_PLUGIN_PATH") or _DEFAULT_PLUGINS
    return preloading("plugin_path", inherited) | {
        "HETSTAGE_HDF5": "\n".join(lines),
        "HDF5_VOL_CONNECTOR": "hetstage",
        # For programs that replace LD_PRELOAD. It is first, as HDF5 1.14 gives up at a folder that
        # is missing.
        "HDF5_PLUGIN_PATH": f"{CONNECTOR.parent}:{plugins}",
    }


def anchored(pattern: str, root: Path) -> str:
    """A pattern with a folder, as an absolute one whose links are resolved, like a file's path."""
    if "/" not in pattern:
        return pattern
    parts = Path(pattern).parts
    plain = next((n for n, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
    folder = os.path.realpath(root.joinpath(*parts[:plain]))
    return str(Path(re.sub(r"([*?\[\\])", r"\\\1", folder), *parts[plain:]))
