import numpy as np
import pytest
from explicit import NETWORKS
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.arrays import padded_copy
from dtn.kernels import blocked
from dtn.networks import tabulating
from dtn.networks.contraction import contract


@given(st.data())
def test_any_expression_is_contracted_as_by_einsum(data):
    sizes = {letter: data.draw(st.sampled_from([1, 2, 3, 9])) for letter in "abcde"}
    term = st.lists(st.sampled_from("abcde"), max_size=4, unique=True).map("".join)
    terms = data.draw(st.lists(term, min_size=1, max_size=4))
    output = "".join(letter for letter in data.draw(term) if letter in "".join(terms))
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=[sizes[letter] for letter in each]) for each in terms]
    expected = np.einsum(f"{','.join(terms)}->{output}", *arrays)
    np.testing.assert_allclose(contract(list(zip(arrays, terms, strict=True)), output), expected, atol=1e-9)


def test_a_model_is_expanded_in_the_order_of_its_output():
    rng, terms = np.random.default_rng(0), ["abc", "ia", "jb", "kc"]
    arrays = [rng.normal(size=shape) for shape in [(2, 3, 2), (11, 2), (40, 3), (30, 2)]]
    assert contract(list(zip(arrays, terms, strict=True)), "ijk").flags.c_contiguous


@pytest.mark.parametrize(("height", "width", "lanes"), [(1, 2, 2), (6, 8, 8), (13, 24, 8)])
def test_outer_products_are_summed_over_empty_short_and_long_runs(height, width, lanes):
    rng, starts = np.random.default_rng(0), np.array([0, 0, 1, 65, 300], np.uint64)
    weights, ids = rng.normal(size=300), tuple(rng.integers(20, size=(2, 300), dtype=np.uint32))
    left, right = (padded_copy(rng.normal(size=(20, size))) for size in (height, width))
    found = np.zeros((4, height, width))
    blocked.sum_outer_products(starts, weights, ids, left, right, found, (0,) * lanes)
    terms = np.einsum("n,na,nb->nab", weights, left[ids[0], :height], right[ids[1]])
    np.testing.assert_allclose(found, [run.sum(axis=0) for run in np.split(terms, starts[1:-1])], atol=1e-12)


@pytest.mark.parametrize("count", [5, 30, 400])
@pytest.mark.parametrize("name", NETWORKS)
def test_values_from_a_table_of_the_short_modes_are_the_models(name, count, monkeypatch):
    monkeypatch.setattr(tabulating, "FEWEST_VALUES", 0)
    expression, shape, ranks = NETWORKS[name]
    rng = np.random.default_rng(0)
    data = rng.normal(size=shape)
    data[1] = 0  # a sparse tensor's empty slice gets no row
    x = dtn.SparseTensor(np.argwhere(data), data[data != 0], shape)
    model = dtn.fit(x, ranks, expression, max_sweeps=0)
    coords = rng.integers(shape, size=(count, len(shape)))
    np.testing.assert_allclose(model.predict(coords), model.to_dense()[tuple(coords.T)], atol=1e-12)
