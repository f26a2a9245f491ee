from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from small_models import KINDS, LABELS, small_model, spread

import dtn
from dtn.analysis.components import components, offsets
from dtn.analysis.result import result_of
from dtn.networks.core import Core
from dtn.networks.factorization import Record

pytest.importorskip("matplotlib")

AWKWARD = ["<script>alert(1)</script>", r"$\frac{$", "</svg><b>&amp;", "東京"]
HISTORY = [
    {"sweep": k + 1, "fit": fit, "samples": samples}
    for k, (fit, samples) in enumerate([(0.1, 64), (None, 64), (0.4, None)])
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text.strip())


def awkward_model():
    rng = np.random.default_rng(0)
    model = dtn.CP(
        [2, 1],
        [rng.random((4, 2)), rng.random((4, 2))],
        labels={"<i>$a$": AWKWARD, "day": AWKWARD[1::-1] + AWKWARD[2:]},
    )
    first, second = model.factorization.axes
    model.factorization.axes = first, replace(second, ordered=True)
    model.factorization.run = Record(
        fit=0.4, history=HISTORY, seconds={"solve": 1.0, "read": 0.5, "sweeps": 2.0}
    )
    return model


def test_the_page_is_self_contained_and_labels_stay_text(run_dtn, tmp_path):
    awkward_model().save(tmp_path / "m.h5")
    assert run_dtn("report", "m.h5", "--components", 1).stderr.endswith("wrote m.html\n")
    page = Page(tmp_path / "m.html")
    assert page.tags.count("svg") == 5 and not {"script", "b", "i", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert {*AWKWARD, "<i>$a$", "Convergence", "Time by phase", "Component 0"} <= set(page.texts)
    assert page.texts.count(AWKWARD[1]) == 3  # in two lists, and on the line plot's axis
    assert "Component 1" not in page.texts and any("Only the first 1" in text for text in page.texts)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_plots_show_the_run_and_the_component():
    model = awkward_model()
    assert model.plot_convergence().axes[0].lines[0].get_xydata().tolist() == [[1, 0.1], [3, 0.4]]
    assert [bar.get_width() for bar in model.plot_phases().axes[0].patches] == [0.5, 2, 1]
    figure = model.plot_component(1, top=3)
    a, b = (factor[:, 1] / np.linalg.norm(factor[:, 1]) for factor in model.factors)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [
        AWKWARD[k] for k in np.argsort(-a)[:3]
    ]
    np.testing.assert_allclose(figure.axes[1].lines[1].get_ydata(), b)
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(dtn.InputError, match="no component 2"):
        model.plot_component(2)
    with pytest.raises(dtn.InputError, match="no sweeps"):
        dtn.CP(*model).plot_convergence()


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["tucker", "tt", "tr", "shared"])
def test_a_network_s_components_are_its_singular_vectors(kind, group):
    model, dense = small_model(kind)
    second = components(spread(model, group).factorization, slice(1, 2), 3)[0]
    for mode, loading in zip(range(3), second.loadings, strict=True):
        left, sizes, _ = np.linalg.svd(np.moveaxis(dense, mode, 0).reshape(dense.shape[mode], -1))
        best = np.argsort(-abs(left[:, 1]))[:3]
        assert loading.labels == [LABELS[loading.mode][at] for at in best]
        assert loading.singular_value == pytest.approx(sizes[1])
        np.testing.assert_allclose(loading.values, left[best, 1] * np.sign(left[best[0], 1]), atol=1e-9)


@pytest.mark.mpi
def test_a_long_line_is_short_and_keeps_its_spike(group):
    course = np.full((50_000, 1), 1e-9)
    course[31_337] = -1
    line = (
        components(spread(dtn.CP(None, [course, [[1]]]), group).factorization, slice(1), 1)[0]
        .loadings[0]
        .line
    )
    assert len(line.values) <= 1000 and line.values.min() == pytest.approx(-1)
    assert 0 <= 31_337 - line.positions[line.values.argmin()] < 50


@pytest.mark.parametrize("kind", KINDS)
def test_any_model_made_elsewhere_has_a_report(kind, tmp_path):
    small_model(kind)[0].report(tmp_path / "m.html")
    texts = Page(tmp_path / "m.html").texts
    assert "Component 1" in texts and "éd" in texts and "Convergence" not in texts


def test_a_zero_model_has_a_report(tmp_path):
    for model in (dtn.CP(None, [np.zeros((2, 1))] * 2), dtn.Tucker([[1]], [np.zeros((2, 1))] * 2)):
        model.report(tmp_path / "m.html")
        assert "nan" not in "".join(Page(tmp_path / "m.html").texts[3:]).lower().split()


@pytest.mark.mpi
def test_shares_and_overlaps_are_those_of_the_dense_terms(group):
    model, dense = small_model("cp")
    terms = np.einsum("a,ia,ja,ka->aijk", model.weights, *model.factors).reshape(3, -1)
    found = result_of(spread(model, group).factorization).terms
    np.testing.assert_allclose(found.shares, terms @ dense.ravel() / (dense**2).sum())
    units = terms / np.linalg.norm(terms, axis=1, keepdims=True)
    np.testing.assert_allclose(found.cosines, units @ units.T)
    assert found.excess == pytest.approx(np.linalg.norm(terms) / np.linalg.norm(dense))


def test_the_result_comes_first_and_the_timing_last(tmp_path):
    model = awkward_model()
    shares = Core(np.array([-0.5, 0.1, 0.6, 1.0]), np.arange(4))
    model.factorization.explained = [shares, shares]
    model.report(tmp_path / "m.html")
    texts = Page(tmp_path / "m.html").texts
    headings = ["Share of each component", "Overlap between components", "How well the slices are explained"]
    places = [texts.index(heading) for heading in (*headings, "Component 1", "Run", "Time by phase")]
    assert places == sorted(places) and not any("cancel" in text for text in texts)
    assert texts[texts.index("day") :][:3] == ["day", "10%", "50%"]  # the median, and the part under 25%


def test_a_report_says_when_components_cancel(tmp_path):
    nearly_equal = [[1, 1], [0, 0.01]]
    dtn.CP([100, -100], [nearly_equal] * 3).report(tmp_path / "m.html")
    assert any("cancel each other" in text for text in Page(tmp_path / "m.html").texts)


def test_long_decimals_are_rounded_but_stay_distinct():
    labels = ["0.30000000000000004", "250.01", "1234567.891", "20240101", "5.00000011", "5.00000022"]

    def shown(top, ordered=True):
        model = dtn.CP(None, [np.arange(6.0, 0, -1)[:, None], [[1]]], labels=[labels, None]).factorization
        model.axes = replace(model.axes[0], ordered=ordered), model.axes[1]
        return components(model, slice(1), top)[0].loadings[0].labels

    assert shown(5) == ["0.3", "250.01", "1234568", "20240101", "5"]
    assert shown(6)[-2:] == ["5.0000001", "5.0000002"]
    assert shown(6, ordered=False) == labels


@pytest.mark.parametrize("kind", ["cp", "pitf", "tucker"])
def test_offsets_are_named(kind, tmp_path):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=12)
    stars = 3 + effects[:, None, None] + rng.normal(size=(10, 1)) + 0.1 * rng.normal(size=(12, 10, 8))
    model = dtn.fit(stars, 1, kind, missing=True, offsets=True, max_sweeps=10)
    model.report(tmp_path / "m.html")
    texts, columns = Page(tmp_path / "m.html").texts, list(model.to_frames()["mode1"])
    if kind == "tucker":
        assert columns == [0, "constant"] and any("offsets are mixed" in text for text in texts)
        return
    assert {name for name in columns if isinstance(name, str)} == {f"mode{n} offset" for n in (1, 2, 3)}
    assert {f"Offsets of mode{n}" for n in (1, 2, 3)} <= set(texts)
    assert sum(text.startswith("Component ") for text in texts) == len(columns) - 3
    if kind == "cp":
        (loading,) = offsets(model.factorization, 12)[0].loadings
        values = dict(zip(map(int, loading.labels), loading.values, strict=True))
        np.testing.assert_allclose([values[at] for at in range(12)], effects - effects.mean(), atol=0.2)
