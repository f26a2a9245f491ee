"""NetCDF, through xarray: values are unpacked, missing ones are NaN, and dimensions give names and labels.

Nothing but the coordinates is read until it is used.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.npy import require_length
from dtn.io.formats.parts import Block, FileArray, chosen, own_block
from dtn.io.objects import named_axes
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.dense import DenseTensor

# With one of these attributes, an array's stored numbers are not its values.
CONVENTIONS = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Netcdf4Coordinates"}
# xarray's `open_groups` passes over `decode_cf=False`.
AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "cache"), False
)


def library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"reading it needs {name}; install that with: pip install 'dtn[{extra}]'") from None


def _decoded(variable: Any, times: bool = False) -> Any:
    import xarray

    bare = xarray.Dataset({" values": variable})
    return xarray.decode_cf(bare, decode_times=times, decode_timedelta=False, decode_coords=False)[" values"]


def _valid_range(stored: Any) -> list[float]:
    """The least and the greatest value that is not missing. xarray leaves these attributes to its caller."""
    import xarray

    attributes = stored.attrs
    bounds = attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    packing = {
        name: attributes[name] for name in ("scale_factor", "add_offset", "_Unsigned") if name in attributes
    }
    direction = np.sign(packing.get("scale_factor", 1))

    def unpacked(bound: Any, unlimited: float) -> float:
        if bound is None or isinstance(bound, str):
            return unlimited * direction
        if np.asarray(bound).dtype.kind == "f" and stored.dtype.kind != "f":
            return float(bound)  # it is already in the units of the values
        return float(_decoded(xarray.Variable("n", np.array([bound]).astype(stored.dtype), packing))[0])

    return sorted([unpacked(bounds[0], -np.inf), unpacked(bounds[1], np.inf)])


def _values(path: Path, stored: Any) -> FileArray:
    variable = _decoded(stored).variable
    if not {"valid_range", "valid_min", "valid_max"} & set(stored.attrs):
        return FileArray(path, variable.shape, variable.dtype, lambda key: variable[key].values)
    least, greatest = _valid_range(stored)

    def valid_values(key: Any) -> Array:
        values = variable[key].values
        return np.where((values >= least) & (values <= greatest), values, np.nan)

    return FileArray(path, variable.shape, (np.zeros(0, variable.dtype) * np.nan).dtype, valid_values)


def _coordinate(stored: Any) -> Array:
    with suppress(ValueError, OverflowError):  # units such as "months since 1900" stay numbers
        return _decoded(stored, times=True).values
    return _decoded(stored).values


@dataclass
class _NamedBlock:
    part: Block
    names: Sequence[str]
    coordinates: list[Array | None]

    def tensor(self, group: Group, repeats: str | None) -> DenseTensor:
        for mode, values in enumerate(self.coordinates):
            if values is not None and len(set(values.tolist())) < len(values):
                group.say(
                    f"the coordinate {self.names[mode]} repeats a label, so that mode is labelled by index",
                )
                self.coordinates[mode] = None
        self.part.axes = named_axes(self.part.axes, self.names, self.coordinates, group)
        return self.part.tensor(group, repeats)


def part_of(path: Path, groups: Mapping[str, Any], name: str | None, group: Group) -> _NamedBlock:
    """This process's block of a variable in one of these undecoded xarray data sets, keyed by their paths."""
    variables = {
        PurePosixPath("/", folder, str(key)): variable
        for folder, dataset in groups.items()
        for key, variable in dataset.variables.items()
    }
    helpers = {  # such as the bounds of each time, and a latitude for each cell
        place.with_name(word)
        for place, variable in variables.items()
        for attribute in ("bounds", "climatology", "coordinates")
        for word in str(variable.attrs.get(attribute, "")).replace("/", " ").split()
    }
    if (place := PurePosixPath("/", name or "")) not in variables:
        arrays = [
            p for p, v in variables.items() if v.ndim > 1 and v.dtype.kind in "biuf" and p not in helpers
        ]
        place = PurePosixPath("/", chosen([str(p)[1:] for p in arrays], name))
    stored = variables[place]
    names = list(map(str, stored.dims))
    if len(set(names)) < len(names):  # as in a covariance matrix
        stored = stored._replace(dims=[f"{dimension}{mode}" for mode, dimension in enumerate(names, 1)])
    memory.require(group, 100 * sum(stored.shape), "a list of its labels")

    def coordinate(dimension: str, size: int) -> Array | None:
        found = (variables.get(folder / dimension) for folder in place.parents)
        labels = next((_coordinate(variable) for variable in found if variable is not None), None)
        return labels if labels is not None and labels.shape == (size,) else None

    coordinates = list(map(coordinate, names, stored.shape))
    return _NamedBlock(own_block(_values(path, stored), group), list(map(str, stored.dims)), coordinates)


def read(path: Path, name: str | None, group: Group) -> _NamedBlock:
    xarray, netcdf4 = library("xarray", "netcdf"), library("netCDF4", "netcdf")
    path = path.absolute()  # so that no name is taken for an address
    with path.open("rb") as file:
        magic = file.read(4)
    if magic in (b"CDF\1", b"CDF\2"):  # NetCDF's own library would give zeros for a part that is cut off
        groups = {"/": xarray.open_dataset(path, engine="scipy", **AS_STORED)}
    else:
        groups = xarray.open_groups(path, engine="netcdf4", **AS_STORED)
    variables = [variable for dataset in groups.values() for variable in dataset.variables.values()]
    if magic.startswith(b"CDF"):
        require_length(sum(variable.nbytes for variable in variables), path.stat().st_size)
    for variable in variables:  # what was never written holds a default, which xarray takes for a value
        if variable.ndim > 1 and variable.dtype.kind in "iuf" and variable.dtype.itemsize > 1:
            fill = netcdf4.default_fillvals[variable.dtype.str[1:]]
            variable.attrs.setdefault("_FillValue", variable.dtype.type(fill))
    return part_of(path, groups, name, group)
