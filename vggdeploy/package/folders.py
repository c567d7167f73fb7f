"""Writes a folder whole or not at all, and never over anything."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vggdeploy.errors import UsageError
from vggdeploy.files import nearest_folder


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder. What is written there appears at `path`, absent or empty, only if the block succeeds."""
    final = path.resolve()
    if final.exists() and (not final.is_dir() or any(final.iterdir())):
        raise UsageError(f"{path} exists, and is not an empty folder. Choose another place, or remove it first.")
    nearest = nearest_folder(path)
    draft = nearest / f".{uuid.uuid4().hex[:12]}.partial"
    draft.mkdir()
    try:
        yield draft
        if nearest == final:  # filled and not replaced: it may be a mount point, or a shell's current folder
            for entry in list(draft.iterdir()):
                entry.rename(final / entry.name)
        else:
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(final)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
