import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.io.objects import as_tensor
from dtn.tensors.blocks import Window, box_at, boxes
from dtn.tensors.dense import DenseTensor

ARRAY = np.random.default_rng(0).normal(size=(5, 7, 4))


def stored(group, folder, kind, array=ARRAY):
    """The array as a tensor in memory, or in one of the files that are read lazily."""
    if kind == "memory":
        return DenseTensor(array)
    path = folder / ("x.npy" if kind in ("npy", "fortran") else "x.h5")
    if group.process == 0 and path.suffix == ".npy":
        np.save(path, np.asarray(array, order="F" if kind == "fortran" else "C"))
    elif group.process == 0:
        with h5py.File(path, "w") as file:
            file.create_dataset("a/b", data=array, compression="gzip" if kind == "chunked" else None)
    group.sum(0)
    return dtn.read(path)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=4), st.integers(1, 40), st.booleans())
def test_boxes_are_small_and_follow_one_another(shape, entries, fortran):
    order = "F" if fortran else "C"
    numbers = np.arange(np.prod(shape)).reshape(shape, order=order)
    pieces = [numbers[box].ravel(order).tolist() for box in boxes(shape, entries, fortran)]
    assert all(0 < len(piece) <= entries for piece in pieces)
    assert sum(pieces, []) == list(range(numbers.size))


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["memory", "npy", "fortran", "hdf5", "chunked"])
@pytest.mark.parametrize("function", [None, np.square])
def test_every_view_of_a_block_agrees_with_the_array(group, shared_path, kind, function):
    x, array = stored(group, shared_path, kind), ARRAY
    if function:
        x, array = x.mapped(function), function(array)
    assert x.on_disk == (kind != "memory")
    assert np.array_equal(x.to_dense(), array)
    assert (x.norm(), x.sum()) == pytest.approx((np.linalg.norm(array), array.sum()))
    mine = array[box_at(x.offset, x.block.shape)]
    assert np.array_equal(np.asarray(x.block), mine)
    assert all(np.array_equal(slab, array[box_at(at, slab.shape)]) for at, slab in x.slabs(5))
    spots = np.random.default_rng(1).integers(mine.shape, size=(9, 3))
    assert np.array_equal(x.fibers(None, spots)[:, 0], mine[tuple(spots.T)])
    for mode in range(3):
        expected = [mine[(*spot[:mode], slice(None), *spot[mode + 1 :])] for spot in spots]
        assert np.array_equal(x.fibers(mode, np.delete(spots, mode, axis=1)), expected)
        assert x.fibers(mode, spots[:0, 1:]).shape == (0, mine.shape[mode])
    for order in "CF":
        assert np.array_equal(group.concatenate(np.concatenate([*x.streamed(order)])), array.ravel(order))


def test_a_file_larger_than_memory_opens_and_gives_fibers(tmp_path):
    shape = (20_000, 10_000, 5_000)  # 8 TB, of which nothing is allocated on disk
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", shape, "f8", chunks=(4, 4, 1000))[7, 8, :3] = [1, 2, 3]
    x = dtn.read(tmp_path / "x.h5", transform="sqrt")
    assert x.shape == shape and x.on_disk and isinstance(x.block, Window)
    assert x.fibers(2, np.array([[7, 8]]))[0, :4] ** 2 == pytest.approx([1, 2, 3, 0])
    with pytest.raises(dtn.InputError, match="TB of memory"):
        x.to_dense()


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("array", "norm"),
    [
        (np.full((4, 4, 4), 16, np.uint8), 128),
        (np.full((3, 3), 1e20, np.float32), 3e20),
        (np.full((3, 3), 1e300), 3e300),
        (np.full((3, 3), -1e-300), 3e-300),
        (np.ones((1, 1), bool), 1),
        (np.zeros((2, 2)), 0),
    ],
)
def test_the_norm_neither_overflows_nor_vanishes(array, norm):
    assert DenseTensor(array).norm() == pytest.approx(norm, rel=1e-6, abs=0)


@pytest.mark.mpi
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_the_first_entry_that_is_not_finite_is_named(bad):
    array = np.asfortranarray(ARRAY)
    DenseTensor(array).require_finite()
    array[3, 6, 1] = array[4, 0, 0] = bad
    with pytest.raises(dtn.InputError, match=rf"\(3, 6, 1\).* is {bad}"):
        DenseTensor(array).require_finite()


@pytest.mark.mpi
def test_known_entries_are_the_unmasked_ones_with_their_zeros():
    array = np.ma.masked_equal(np.arange(24).reshape(2, 3, 4) % 5, 3)
    known = DenseTensor(array).known()
    assert known.nnz == array.count()
    assert np.array_equal(known.to_dense(), array.filled(0))
    entries = np.column_stack(known.columns).tolist()
    assert entries == sorted(entries)


def test_layouts_in_memory_give_the_same_tensor():
    wide = np.repeat(ARRAY, 2, axis=1)
    wide.flags.writeable = False
    for array in (wide[:, ::2], np.asfortranarray(ARRAY), ARRAY[::-1].copy()[::-1], ARRAY.astype(">f8")):
        assert np.array_equal(DenseTensor(array).known().values, ARRAY.ravel())


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (ARRAY + 1j, "complex"),
        (np.ones(3), "2 to 32 modes"),
        (np.ones((3, 0)), "sizes"),
        ([["a", "b"]], "real numbers"),
        ([[1, 2], [3]], "array of numbers"),
        ("x.tns", "dtn.read"),
    ],
)
def test_what_is_no_tensor_is_refused(value, cause):
    with pytest.raises(dtn.InputError, match=cause):
        as_tensor(value)


@pytest.mark.mpi
def test_blocks_must_tile_the_tensor(group):
    rows = group.share(2)  # so that some processes own nothing
    block, offset = ARRAY[rows.start : rows.stop], (rows.start, 0, 0)
    assert np.array_equal(DenseTensor.from_parts(block, offset, (2, 7, 4)).to_dense(), ARRAY[:2])
    with pytest.raises(dtn.InputError, match="hold 56 of the 84"):
        DenseTensor.from_parts(block, offset, (3, 7, 4))
    with pytest.raises(dtn.InputError, match="outside"):
        DenseTensor.from_parts(block, offset, (1, 7, 4))


@pytest.mark.mpi(min_size=2)
def test_processes_that_disagree_are_refused(group):
    with pytest.raises(dtn.InputError, match="overlap"):
        DenseTensor.from_parts(ARRAY[:1], (0, 0, 0), (group.size, 7, 4))
    array = ARRAY.copy(order="CF"[group.process % 2])
    DenseTensor(array)
    array[0, 0, 0] += group.process == group.size - 1
    with pytest.raises(dtn.InputError, match="differs between processes"):
        DenseTensor(array)


@pytest.mark.mpi
def test_scipy_arrays_become_sparse_tensors():
    import scipy.sparse

    matrix = np.triu(ARRAY[0])
    for kind in ("csr_array", "csc_matrix", "dok_array", "dia_matrix"):
        x = as_tensor(getattr(scipy.sparse, kind)(matrix))
        assert isinstance(x, dtn.SparseTensor) and np.array_equal(x.to_dense(), matrix)
        assert as_tensor(x) is x


def test_pydata_and_pyttb_tensors():
    import pyttb
    import sparse

    array = ARRAY * (ARRAY > 0.5)
    coo = sparse.COO(np.argwhere(array).T, array[array != 0], array.shape, sorted=True, has_duplicates=False)
    for value in (coo, pyttb.tensor(array), pyttb.tensor(array).to_sptensor()):
        assert np.array_equal(as_tensor(value).to_dense(), array)
    assert as_tensor(pyttb.sptensor(shape=(2, 3, 4))).nnz == 0
    with pytest.raises(dtn.InputError, match="fill value is 1"):
        as_tensor(sparse.full((2, 2), 1.0))


def test_xarray_keeps_its_names_and_labels():
    import xarray

    days = np.array(["2013-07-04", "2013-07-05"], "M8[ns]")
    array = xarray.DataArray(ARRAY[:2, :3], {"day": days, "code": ["007", "NA", "é"]}, ["day", "code", "k"])
    x = as_tensor(array)
    assert x.labels == {"day": ["2013-07-04", "2013-07-05"], "code": ["007", "NA", "é"], "k": list("0123")}
    assert [axis.ordered for axis in x.axes] == [True, False, False]
    with pytest.raises(dtn.InputError, match="repeats a label"):
        as_tensor(array.assign_coords(code=["a", "a", "b"]))
    with pytest.raises(dtn.InputError, match="one of its variables"):
        as_tensor(array.to_dataset(name="v"))
    with pytest.raises(dtn.InputError, match="dtn.read"):
        as_tensor(array[0].to_pandas())
