"""The example workflows that ship with the package."""

import shutil
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.workflow.plan.loader import DEFAULT_FILE
from hetstage.workflow.spec.diagnostics import suggest


def _examples() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    installed, in_checkout = package / "workflows", package.parents[1] / "workflows"
    root = installed if installed.is_dir() else in_checkout
    return {file.parent.name: file.parent for file in sorted(root.glob(f"*/{DEFAULT_FILE}"))}


def copy_example(name: str) -> Path:
    """Copies an example into a new folder here, and returns its workflow file."""
    examples, target = _examples(), Path(name)
    if name not in examples:
        remedy = suggest(name, examples, otherwise="This installation has none; reinstall it.")
        raise WorkflowError(f"there is no example {name!r}. {remedy}")
    try:
        target.mkdir()
    except OSError as error:
        remedy = "Move it away, or go to another folder."
        raise WorkflowError(f"cannot create ./{name}: {error.strerror}. {remedy}") from None
    for file in filter(Path.is_file, examples[name].iterdir()):
        shutil.copyfile(file, target / file.name)  # Not its mode: an installation may be read-only.
    return target / DEFAULT_FILE
