"""NetCDF, Zarr, HDF5 and MATLAB files, as their own libraries write them."""

import json
import sys
from functools import partial

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from sparse_samples import write_file

import dtn
from dtn.io.formats.matlab import toolbox_object

ARRAY = np.arange(60.0).reshape(5, 4, 3) % 7
KELVINS = np.where(ARRAY == 6, np.nan, 280 + ARRAY / 4)
DAYS = [f"2024-03-0{day}" for day in range(1, 6)]


@pytest.fixture
def write(shared_path):
    return partial(write_file, shared_path)


def climate(path, **options):
    import xarray

    dataset = xarray.Dataset(
        {"temp": (("time", "lat", "site"), KELVINS), "lat_bounds": (("lat", "side"), np.ones((4, 2)))},
        {"time": np.array(DAYS, "M8[ns]"), "lat": ("lat", [4.0, 4.5, 5, 5.5], {"bounds": "lat_bounds"})},
    )
    packing = {"temp": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32767}}
    (dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf)(path, encoding=packing, **options)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.nc", {"format": "NETCDF4"}),
        ("x.h5", {"format": "NETCDF4", "group": "run/1"}),
        ("x.cdf", {"format": "NETCDF3_CLASSIC"}),
        ("x.zarr", {"zarr_format": 2, "consolidated": False}),
        ("x.zarr", {"zarr_format": 3, "consolidated": False}),
    ],
)
def test_packed_values_come_with_their_names_and_labels(write, group, name, options):
    path = write(name, partial(climate, **options))
    x = dtn.read(path)
    np.testing.assert_allclose(x.to_dense(), KELVINS)
    assert x.labels == {"time": DAYS, "lat": ["4.0", "4.5", "5.0", "5.5"], "site": ["0", "1", "2"]}
    assert x.on_disk and group.sum(x.block.size) == ARRAY.size
    assert dtn.read(f"{path}:{options.get('group', '')}/lat_bounds").shape == (4, 2)
    if name == "x.zarr":
        assert dtn.read(path / "temp").labels == x.labels


def test_what_netcdf_calls_missing_is_nan(tmp_path):
    import netCDF4

    with netCDF4.Dataset(path := tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 2)
        file.createDimension("x", 3)
        file.createVariable("time", "i4", "time").setncatts(
            {"units": "days since 2000-02-29", "calendar": "360_day"}
        )
        file["time"][:] = [0, 1]
        file.createVariable("x", "i4", "x")[:] = [1, 1, 2]
        file.createVariable("unwritten", "f4", ("time", "x"))[0] = 1
        file.createVariable("square", "f4", ("x", "x"))[:] = np.arange(9).reshape(3, 3)
        inner = file.createGroup("g").createVariable("ranged", "i2", ("time", "x"))
        inner[:] = [[-1, 0, 5], [7, 8, 9]]
        inner.setncatts({"scale_factor": np.float32(0.1), "valid_range": np.int16([0, 7])})
    with netCDF4.Dataset(path) as file:
        expected = {name: file[name][:].filled(np.nan) for name in ("unwritten", "square", "g/ranged")}
    for name, values in expected.items():
        np.testing.assert_allclose((x := dtn.read(f"{path}:{name}")).to_dense(), values, rtol=1e-6)
    assert x.labels == {"time": ["2000-02-29 00:00:00", "2000-02-30 00:00:00"], "x": ["0", "1", "2"]}
    assert x.axes[0].ordered and np.isnan(values).sum() == 3
    with pytest.raises(dtn.InputError, match="choose from unwritten, square, g/ranged"):
        dtn.read(path)


def test_a_packed_array_is_never_read_raw(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.int16(ARRAY)
        file["x"].attrs["scale_factor"] = 0.5
    assert np.array_equal(dtn.read(tmp_path / "x.h5").to_dense(), ARRAY / 2)
    climate(tmp_path / "x.nc")
    climate(tmp_path / "x.zarr", consolidated=False)
    monkeypatch.setitem(sys.modules, "xarray", None)
    for name, extra in {"x.h5": "netcdf", "x.nc": "netcdf", "x.zarr": "zarr"}.items():
        with pytest.raises(dtn.InputError, match=rf"{name}: .* pip install 'dtn\[{extra}\]'"):
            dtn.read(tmp_path / name)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_netcdf_that_is_cut_off_is_refused(tmp_path, kind):
    climate(path := tmp_path / "x.nc", format=kind)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(dtn.InputError, match="x.nc"):
        dtn.read(path)


def test_plain_zarr_arrays(tmp_path):
    import zarr

    zarr.create_array(path := tmp_path / "x.zarr", name="a", data=ARRAY, chunks=(2, 4, 3), zarr_format=2)
    for source in (path, f"{path}:a", path / "a"):
        assert np.array_equal(dtn.read(source).to_dense(), ARRAY)
    (path / "a/1.0.0").write_bytes(b"?")
    with pytest.raises(dtn.InputError, match="x.zarr is damaged"):
        dtn.read(path).norm()
    facts = json.loads((path / "a/.zarray").read_text())
    texts = {"dtype": "|O", "fill_value": "", "filters": [{"id": "vlen-utf8"}]}
    (path / "a/.zarray").write_text(json.dumps({**facts, **texts, "compressor": {"id": "pickle"}}))
    with pytest.raises(dtn.InputError, match="pickled"):
        dtn.read(path)


def test_hdf5_links_and_open_files(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["x"] = np.ones(999), ARRAY + 1
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["g/x"] = ARRAY
        file["hard"], file["soft"], file["g/loop"] = file["g/x"], h5py.SoftLink("/g/x"), file["/"]
        file["dangling"] = h5py.SoftLink("/nothing")
        for name in ("", ":hard", ":soft"):  # while it is still open for writing
            assert np.array_equal(dtn.read(f"{path}{name}").to_dense(), ARRAY)
        file["outside"] = h5py.ExternalLink("other.h5", "x")
    with h5py.File(path) as file:
        assert np.array_equal(dtn.read(f"{path}:outside").to_dense(), ARRAY + 1)
        assert file["hard"].shape == ARRAY.shape
    with pytest.raises(dtn.InputError, match="choose from g/x, outside$"):
        dtn.read(path)


@pytest.mark.mpi
@pytest.mark.parametrize("compress", [False, True])
def test_matlab_version_7_3(write, compress):
    import hdf5storage

    matrix = scipy.sparse.csc_array(ARRAY[:, :, 0])
    size = np.array([ARRAY.shape], float)
    variables = {
        "A": ARRAY,
        "D": {"data": ARRAY, "size": size},
        "T": {"subs": np.argwhere(ARRAY) + 1.0, "vals": ARRAY[ARRAY != 0][:, None], "size": size},
        "M": {"lambda": np.ones((3, 1)), "u": [ARRAY[0], ARRAY[:, 1]]},
        "Z": ARRAY + 1j,
        "note": np.array([list("ab"), list("cd")]),
    }

    def save(path):
        options = hdf5storage.Options(
            store_python_metadata=False, compress=compress, compress_size_threshold=0
        )
        hdf5storage.writes(variables, filename=str(path), options=options)
        with h5py.File(path, "r+") as file:
            node = file.create_group("S")
            node.attrs["MATLAB_sparse"] = np.uint64(5)
            node["data"], node["ir"], node["jc"] = (
                matrix.data,
                *map(np.uint64, (matrix.indices, matrix.indptr)),
            )

    path = write("x.mat", save)
    for name, expected in {"A": ARRAY, "D": ARRAY, "T": ARRAY, "S": matrix.toarray()}.items():
        x = dtn.read(f"{path}:{name}")
        assert np.array_equal(x.to_dense(), expected) and x.labels[0][0] == "1"
    np.testing.assert_allclose(dtn.import_model(f"{path}:M").to_dense(), ARRAY[0] @ ARRAY[:, 1].T)
    for name, cause in {"": "choose from A, D, M, S, T, Z$", ":Z": "complex"}.items():
        with pytest.raises(dtn.InputError, match=cause):
            dtn.read(f"{path}{name}")


def test_a_pls_toolbox_dataset(tmp_path):
    cells = np.empty((3, 2), object)
    cells.fill(np.zeros((0, 0)))
    dataset = toolbox_object("dataset", name="eem", data=ARRAY, label=cells, axisscale=cells, userdata=1j)
    scipy.io.savemat(tmp_path / "x.mat", {"X": dataset}, do_compression=True)
    assert np.array_equal(dtn.read(tmp_path / "x.mat").to_dense(), ARRAY)


@pytest.mark.mpi
@pytest.mark.parametrize("word", ["matrix", "facmatrix"])
def test_the_toolboxs_matrix_text(write, word):
    path = write("x.txt", f"// a note\n{word}\n2\n2 3\n1 2 3\n4 5 6\n")
    assert dtn.read(path).to_dense().tolist() == [[1, 2, 3], [4, 5, 6]]
