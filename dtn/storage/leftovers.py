"""The temporary files that a killed job leaves behind."""

import glob
from contextlib import suppress
from pathlib import Path

from dtn.parallel.group import Group


def remove_leftovers(path: Path, group: Group) -> None:
    """Those of a file that only this job writes. A long name is cut short in them, and so matches none."""
    if group.process == 0:
        target = path.resolve()
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.????????.part"):
            with suppress(OSError):
                leftover.unlink()
