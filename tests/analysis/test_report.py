from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from small_models import KINDS, LABELS, small_model, spread

import dtn
from dtn.analysis.components import components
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
