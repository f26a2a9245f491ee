"""Bringing the record of an older checkpoint to today's form. Not collective."""

from typing import Any

from dtn.fitting.options import DECLARED, Options
from dtn.fitting.starts.direct import is_direct
from dtn.networks.factorization import Record
from dtn.storage.records import plain

VERSION = 2  # of the record, within the container's own version


def _from_version_1(record: Record, options: Options, has_best: bool) -> None:
    schedule: dict[str, Any] = record.schedule
    if "most" in schedule:
        schedule["most_samples"] = schedule.pop("most")
    if "power" in schedule:
        schedule["relaxation"] = schedule.pop("power") - 1
    if "searching" in schedule:
        schedule["best_is_kept"] = has_best
    if is_direct(options) and record.identity["sums"].pop("starting model", None):
        # The decomposition was recorded as a given model. The stored ranks still show if it differs.
        record.identity["facts"].update(init=None, rank=plain(options.rank), error=options.error)


def migrated(record: Record, options: Options, has_best: bool) -> Record:
    """Options that the older version lacked take their defaults, and so do a schedule's new fields."""
    if record.version == 1:
        _from_version_1(record, options, has_best)
    for name, declared in DECLARED.items():
        if not declared.metadata["free"]:
            record.identity["facts"].setdefault(name, plain(declared.default))
    return record
