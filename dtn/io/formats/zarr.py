"""Zarr folders. An array whose dimensions have names is read through xarray, as NetCDF is."""

from pathlib import Path, PurePosixPath
from typing import Any

from dtn.errors import InputError
from dtn.io.formats import netcdf
from dtn.io.formats.parts import FileArray, Part, chosen, own_block
from dtn.parallel.group import Group


def _has_names(array: Any) -> bool:
    return "_ARRAY_DIMENSIONS" in array.attrs or bool(getattr(array.metadata, "dimension_names", None))


def _refuse_pickles(array: Any) -> None:
    codecs = [*array.filters, *array.compressors]
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise InputError("it holds pickled Python objects, which dtn never loads; save an array of numbers")


def read(path: Path, name: str | None, group: Group) -> Part:
    zarr, xarray = netcdf.library("zarr", "zarr"), netcdf.library("xarray", "zarr")
    path = path.resolve()
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        if name is not None:
            raise InputError(f"it holds one array, so leave out ':{name}'")
        if _has_names(root) and any((path.parent / file).is_file() for file in ("zarr.json", ".zgroup")):
            return read(path.parent, path.name, group)  # its coordinates are beside it
        arrays = {path.name: root}
    else:  # the summary of the metadata may be out of date
        members = zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None)
        arrays = {key: node for key, node in sorted(members) if isinstance(node, zarr.Array)}
    for array in arrays.values():
        _refuse_pickles(array)
    if not isinstance(root, zarr.Array) and all(map(_has_names, (a for a in arrays.values() if a.ndim))):
        folders = {str(PurePosixPath("/", key).parent) for key in arrays}
        settings = {"engine": "zarr", "consolidated": False, **netcdf.AS_STORED}
        groups = {folder: xarray.open_dataset(path, group=folder, **settings) for folder in sorted(folders)}
        return netcdf.part_of(path, groups, name, group)
    array = arrays[chosen([key for key in arrays if arrays[key].ndim > 1], name and name.strip("/"))]
    if packing := netcdf.CONVENTIONS & set(array.attrs):
        raise InputError(
            f"its array has a {min(packing)}, which is applied only in a group that xarray can open"
        )
    return own_block(FileArray(path, array.shape, array.dtype, array.__getitem__), group)
