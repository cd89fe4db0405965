"""The last step of `publish`, run as a script: moves staged files into place, all or none."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path


def commit(root: Path, stage: Path, new: list[str], stale: list[str]) -> None:
    """Old files are linked into the stage, to undo with. That also keeps the renames quick."""
    backups = {name: stage / f".old{index}" for index, name in enumerate(new)}
    for name, backup in backups.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if (root / name).exists():
            _duplicate(root / name, backup)
    moved = []
    try:
        for name in new:
            (stage / name).replace(root / name)
            moved.append(name)
    except OSError:
        for name in moved:
            if backups[name].exists():
                backups[name].replace(root / name)
            else:
                (root / name).unlink()
        raise
    for name in stale:
        with contextlib.suppress(OSError):  # A folder that holds other files stays.
            (root / name).unlink()
            for parent in Path(name).parents[:-1]:
                (root / parent).rmdir()


def _duplicate(path: Path, copy: Path) -> None:
    try:
        os.link(path, copy)
    except OSError:  # Some file systems have no links.
        shutil.copy(path, copy)


if __name__ == "__main__":
    folder, stage_name, new_names, stale_names = json.loads(sys.argv[1])
    try:
        commit(Path(folder), Path(folder, stage_name), new_names, stale_names)
    except OSError as error:
        sys.exit(error.strerror or str(error))
    finally:
        shutil.rmtree(Path(folder, stage_name), ignore_errors=True)
