"""Reading data for a model as the model's own data was read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dtn.api.labelled import fit_options
from dtn.cli.reading import Reader
from dtn.io.options import Options, usual_for
from dtn.io.reading import is_table, read_with
from dtn.io.tables.intervals import column_of
from dtn.networks.factorization import Factorization

# These say what the data means. How a file is written may differ, so there the fit's options only break ties.
_FOR_LABELS = ("modes", "na", "skip_bad_rows")
_FOR_VALUES = ("value", "repeats", "transform")


def read_like_fit(read: Reader, data: Sequence[Path], model: Factorization, only: Sequence[int] = ()) -> Any:
    """The user's options come first, and then the fit's. Every process makes this call.

    With `only`, the values do not matter, and a table needs the columns of just those modes.
    """
    options = fit_options(model)
    # Columns of numbers look like coordinate text. They are a table if the fit took such columns by number.
    fits_modes = None if ".tns" in Path(data[0]).suffixes else options.get("modes")
    with model.group.agreed():
        table = is_table(data, Options.checked({"modes": fits_modes, **read.given}))
    if not table:
        kept: tuple[str, ...] = ("index_base", "transform", *["repeats"] * ("value" not in options))
    else:
        kept = _FOR_LABELS if only else _FOR_LABELS + _FOR_VALUES
        options.setdefault("modes", [column_of(axis) for axis in model.axes])
        # Other modes take their names from their place among the columns that are read.
        named = all(
            mode.partition(":")[0] == name for mode, name in zip(options["modes"], model.modes, strict=False)
        )
        if len(only) > 1 and named:
            options["modes"] = [options["modes"][mode] for mode in only]
    keywords = {**{name: options[name] for name in kept if name in options}, **read.given}
    return read_with(data, Options.checked(keywords, usual_for(model.axes, options)), model.group)
