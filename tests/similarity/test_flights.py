"""Neighbours in the quick start's model, against the cosines of the real flights."""

import numpy as np
import pytest
from real_flights import flights

import dtn


@pytest.fixture(scope="module")
def quick_start():
    x = dtn.read(flights().dropna(), modes=["tailnum", "dest", "month"])
    return x, dtn.fit(x, 25)


@pytest.mark.parametrize(("mode", "by_the_model"), [(1, 0.64), (0, 0.26)])
@pytest.mark.slow
def test_the_data_restores_the_neighbours_that_the_model_misses(quick_start, mode, by_the_model):
    x, model = quick_start
    slices = np.moveaxis(x.to_dense(), mode, 0).reshape(x.shape[mode], -1)
    slices /= np.linalg.norm(slices, axis=1, keepdims=True)
    cosines = slices @ slices.T - 9 * np.eye(len(slices))
    tenth = np.sort(cosines)[:, -10, None]

    def recall(**options):
        found = model.similarity(mode).top(range(len(slices)), **options)[0][:, :, 0]
        return np.mean(np.take_along_axis(cosines, found, 1) >= tenth - 1e-9)

    assert recall() == pytest.approx(by_the_model, abs=0.04)
    assert recall(data=x) == 1


def test_a_query_that_the_model_hardly_explains_gets_a_warning(quick_start, caplog):
    x, model = quick_start
    model.similar({"dest": "LAX"})
    assert not caplog.text
    model.similar({"dest": "HNL"})
    model.similar({"dest": "HNL", "month": 7})
    assert caplog.text.count("of dest='HNL', so these neighbours may not resemble it") == 2
    ((_, score),) = model.similar({"dest": "HNL"}, top=1, data=x)
    assert score < 0.03 and len(caplog.records) == 2
