"""Each published name's own law or steps, ranks from an error bound, and the named starts."""

import json
import tracemalloc

import numpy as np
import pytest
from explicit import (
    NETWORKS,
    as_function,
    as_sparse,
    design_matrix,
    follows,
    leverage_law,
    random_cores,
    spread,
    true_fit,
)
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.fitting.methods import METHODS
from dtn.fitting.scoring import as_fitted
from dtn.fitting.spectral import dense_unfolding, svd
from dtn.networks.design import Design
from dtn.sampling import estimated
from dtn.sampling.sketch import sketch

RANKS = {"cp": 3, "tucker": [2, 4, 3], "tt": [2, 3], "tr": [2, 3, 2]}
EXPRESSIONS = {
    "cp": ("ia,ja,ka->ijk", dict(a=3)),
    "tucker": ("abc,ia,jb,kc->ijk", dict(a=2, b=4, c=3)),
    "tt": ("ia,ajb,bk->ijk", dict(a=2, b=3)),
    "tr": ("cia,ajb,bkc->ijk", dict(a=2, b=3, c=2)),
}


def planted(model, shape=(9, 12, 10), noise=0.0):
    expression, ranks = EXPRESSIONS[model]
    array = np.einsum(expression, *random_cores(expression, shape, ranks), optimize=True)
    return array + noise * array.std() * np.random.default_rng(1).normal(size=shape)


def decaying(shape, seed=0):
    """Singular values fall steadily in every unfolding, down to rounding."""
    rng = np.random.default_rng(seed)
    terms = [[rng.normal(size=size) for size in shape] for _ in range(24)]
    return sum(0.25**k * np.prod(np.meshgrid(*vectors, indexing="ij"), 0) for k, vectors in enumerate(terms))


def unfolded(array, mode):
    return np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1)


def leading(matrix, rank):
    return np.linalg.svd(matrix, full_matrices=False)[0][:, :rank]


def projected(array, factors):
    for mode, factor in factors.items():
        array = np.moveaxis(np.tensordot(factor @ factor.T, array, (1, mode)), 0, mode)
    return array


def design_of(name, core, group):
    expression, shape, ranks = NETWORKS[name]
    cores = random_cores(expression, shape, ranks)
    held = as_fitted(spread(dtn.Network(expression, cores), group).factorization)
    return Design.of(held, core), cores, *design_matrix(expression, cores, core)


def product_law(name, cores, core):
    terms, law = NETWORKS[name][0].split("->")[0].split(","), np.ones(1)
    for term, other in zip(terms, cores, strict=True):
        if other is not cores[core]:
            law = np.kron(law, leverage_law(unfolded(other, len(term) - 2)))
    return law


@pytest.mark.mpi
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.model])
def test_every_name_fits_its_model_and_reports_the_true_fit(name):
    model = METHODS[name].model
    array = planted(model, noise=0.01)
    fitted = dtn.fit(array, RANKS[model], method=name, max_sweeps=10, init="svd" if model == "cp" else None)
    assert fitted.run.fit == pytest.approx(true_fit(fitted, array), abs=1e-7)
    assert fitted.run.fit > (0.3 if model == "tr" else 0.9)  # a ring has poor local minima


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("tns-cp", "exact"),
        ("sts-cp", "exact"),
        ("tns-tr", "exact"),
        ("kronecker-ridge", "exact"),
        ("spals", "product"),
        ("tr-als-sampled", "product"),
        ("cp-als-es", "sketched"),
        ("tr-als-es", "sketched"),
    ],
)
def test_a_name_draws_by_its_own_law(name, law, group, monkeypatch):
    network = {"tr": "ring"}.get(METHODS[name].model, METHODS[name].model)
    design, cores, matrix, shape = design_of(network, 0, group)
    sketches, original = [], estimated.recursive_sketch
    monkeypatch.setattr(
        estimated, "recursive_sketch", lambda *a: sketches.append(original(*a)) or sketches[0]
    )
    drawn = METHODS[name].sampler(design, len(group.share(20000)), np.random.default_rng(group.process))
    indices, probabilities = map(group.concatenate, drawn[:2])
    expected = product_law(network, cores, 0) if law == "product" else leverage_law(matrix)
    if law == "sketched":
        scores = np.einsum("ir,rs,is->i", matrix, np.linalg.inv(sketches[0].T @ sketches[0]), matrix)
        assert 1e-4 < np.abs(scores / scores.sum() / expected - 1).max() < 0.5
        expected = scores / scores.sum()
    rows = np.ravel_multi_index(indices.T, shape)
    assert follows(rows, expected)
    np.testing.assert_allclose(probabilities, expected[rows], rtol=1e-8)


@pytest.mark.parametrize("order", [2, 3, 4, 6])
def test_the_recursive_sketch_of_a_ring_nears_its_gram_matrix(order):
    rng, ranks = np.random.default_rng(order), [2, 3, 1, 2, 3, 2][:order]
    ring = dtn.TensorRing([rng.normal(size=(ranks[k - 1], 7 + k, ranks[k])) for k in range(order)])
    design = Design.of(as_fitted(ring.factorization), 1)
    sketched = estimated.recursive_sketch(design, 1 << 15, seed=0)
    assert np.linalg.norm(sketched.T @ sketched - design.gram_matrix) < 0.05 * np.linalg.norm(
        design.gram_matrix
    )


@pytest.mark.mpi
@pytest.mark.parametrize("samples", [1, 60, 300])
def test_the_hybrid_rule_takes_likely_rows_once_and_draws_the_rest(samples, group):
    design, cores, _, shape = design_of("cp", 0, group)
    law, rng = product_law("cp", cores, 0), np.random.default_rng(group.process)
    sure, seen = law > 1 / samples, []
    for _ in range(30):
        drawn = sketch(METHODS["cp-arls-lev"].sampler, design, samples, rng, 0, False)
        rows, weights = np.ravel_multi_index(group.concatenate(drawn.indices).T, shape), drawn.weights
        weights = group.concatenate(weights)
        assert set(rows[sure[rows]]) == set(np.flatnonzero(sure))
        np.testing.assert_allclose(weights[sure[rows]], 1)
        counts = (weights * law[rows] * (samples - sure.sum()) / law[~sure].sum())[~sure[rows]]
        np.testing.assert_allclose(counts, counts.round())
        assert counts.round().sum() == samples - sure.sum()
        seen += np.repeat(rows[~sure[rows]], counts.round().astype(int)).tolist()
    assert sure.any() == (samples > 1)
    assert follows(np.array(seen), law * ~sure / law[~sure].sum())


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
@pytest.mark.parametrize("shape", [(9, 12, 10), (2, 150, 3)])
def test_hosvd_and_hooi_take_their_published_steps(form, shape):
    array, ranks = planted("tucker", shape, noise=0.3), RANKS["tucker"]
    factors = {mode: leading(unfolded(array, mode), rank) for mode, rank in enumerate(ranks)}
    start = dtn.fit(form(array), ranks, method="hosvd")
    np.testing.assert_allclose(start.to_dense(), projected(array, factors), atol=1e-8)
    for mode, rank in enumerate(ranks):
        del factors[mode]
        factors[mode] = leading(unfolded(projected(array, factors), mode), rank)
    swept = dtn.fit(form(array), method="hooi", init=start, max_sweeps=1)
    np.testing.assert_allclose(swept.to_dense(), projected(array, factors), atol=1e-8)


def test_hosvd_iterates_to_the_singular_vectors_of_a_long_sparse_mode():
    rng = np.random.default_rng(0)
    array = rng.random((300, 200, 4)) * (rng.random((300, 200, 4)) < 0.05)
    factors = {mode: leading(unfolded(array, mode), 3) for mode in range(3)}
    fitted = dtn.fit(as_sparse(array), 3, method="hosvd")
    assert fitted.norm() == pytest.approx(np.linalg.norm(projected(array, factors)), rel=1e-4)


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
@pytest.mark.parametrize("shape", [(7, 5, 4, 6), (40, 2, 3, 2)])
def test_tt_svd_and_tr_svd_agree_with_tensorly(form, shape):
    from tensorly import decomposition, tr_to_tensor

    array = np.random.default_rng(0).normal(size=shape)
    array[1] = 0
    train = decomposition.tensor_train(array, [1, 3, 4, 2, 1]).to_tensor()
    np.testing.assert_allclose(dtn.fit(form(array), [3, 4, 2], method="tt-svd").to_dense(), train, atol=1e-9)
    # The later truncations depend on the signs of the first one's vectors only through a change of gauge.
    ring = tr_to_tensor(decomposition.tensor_ring(array, [3, 1, 2, 4, 3]))
    np.testing.assert_allclose(
        dtn.fit(form(array), [1, 2, 4, 3], method="tr-svd").to_dense(), ring, atol=1e-9
    )


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["tr-svd", "tr-svd-rand"])
def test_a_ring_svd_with_room_in_its_later_bonds_loses_only_what_its_first_cut_does(name):
    array = decaying((30, 4, 5, 3))
    best = np.linalg.norm(projected(array, {0: leading(unfolded(array, 0), 6)}) - array)
    fitted = [dtn.fit(array, [3, 14, 9, 2], method=name, seed=seed).to_dense() for seed in range(2)]
    assert (
        best * (1 - 1e-9) <= np.linalg.norm(fitted[0] - array) <= best * (1 + 1e-9 if name == "tr-svd" else 3)
    )
    assert np.allclose(*fitted, rtol=0, atol=1e-11) == (name == "tr-svd")


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
def test_rtr_als_is_tr_als_on_the_projected_tensor(form, monkeypatch, group):
    array, bases, original = planted("tr", (30, 25, 8), noise=0.3), [], svd.mode_range
    monkeypatch.setattr(svd, "mode_range", lambda *a: bases.append(original(*a)) or bases[-1])
    fitted = dtn.fit(form(array), RANKS["tr"], method="rtr-als", max_sweeps=3)
    factors = {mode: basis.gather(group).values for mode, basis in enumerate(bases)}
    assert [factor.shape for factor in factors.values()] == [(30, 18), (25, 22), (8, 8)]
    plain = dtn.fit(projected(array, factors), RANKS["tr"], method="tr-als", max_sweeps=3)
    np.testing.assert_allclose(fitted.to_dense(), plain.to_dense(), atol=1e-7)
    assert fitted.run.fit == pytest.approx(true_fit(fitted, array))


def test_kronecker_ridge_solves_factors_exactly_and_samples_the_core():
    array, ridge = planted("tucker", noise=0.1), 0.5
    start = dtn.fit(array, RANKS["tucker"], "tucker", method="als", ridge=ridge, max_sweeps=1)
    exact = dtn.fit(array, init=start, method="als", ridge=ridge, max_sweeps=1)
    sampled = dtn.fit(array, init=start, method="kronecker-ridge", ridge=ridge, max_sweeps=1, samples=20000)
    for ours, theirs in zip(sampled.factors, exact.factors, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    assert 1e-6 < 1 - true_fit(sampled, exact.to_dense()) < 0.02


def test_the_default_ridge_of_kronecker_ridge_follows_the_scale_of_the_tensor():
    array = planted("tucker")
    errors = [
        1
        - true_fit(
            dtn.fit(scale * array, RANKS["tucker"], method="kronecker-ridge", max_sweeps=5), scale * array
        )
        for scale in (1e-20, 1, 1e20)
    ]
    assert 1e-9 < errors[0] < 1e-3
    assert errors == pytest.approx([errors[0]] * 3, rel=0.5)


@pytest.mark.mpi
@pytest.mark.parametrize("error", [0.3, 1e-3, 1e-11])
@pytest.mark.parametrize(
    ("model", "method", "form"),
    [
        ("tucker", "auto", np.asarray),
        ("tucker", "hosvd", as_sparse),
        ("tucker", "hooi", np.asarray),
        ("tt", "auto", np.asarray),
        ("tt", "als", as_sparse),
    ],
)
def test_an_error_bound_holds_and_is_used(model, method, form, error):
    array = decaying((30, 5, 6, 4))
    fitted = dtn.fit(form(array), model=model, method=method, error=error, max_sweeps=2)
    assert 1 - true_fit(fitted, array) <= error
    assert fitted.run.compression == array.size / sum(core.size for core in fitted.cores)
    if error > 1e-6 or form is np.asarray:
        assert fitted.rank[0] <= 2 + np.log(error) / np.log(0.25)


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=4),
    st.sampled_from(["tucker", "tt"]),
    st.floats(1e-3, 0.99),
    st.sampled_from([None, "float32"]),
)
def test_an_error_bound_holds_on_any_shape(shape, model, error, dtype):
    array = np.random.default_rng(shape).normal(size=shape) ** 3
    assert 1 - true_fit(dtn.fit(array, model=model, error=error, dtype=dtype), array) <= error


def test_an_error_bound_on_a_long_sparse_mode_doubles_its_guess():
    array = np.zeros((400, 400, 2))
    array[np.arange(400), np.arange(400), np.arange(400) % 2] = 0.95 ** np.arange(400)
    fitted = dtn.fit(as_sparse(array), model="tucker", error=0.1)
    assert 1 - true_fit(fitted, array) <= 0.1
    assert max(fitted.rank) < 70


@pytest.mark.mpi
@pytest.mark.parametrize("init", ["svd", "range"])
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
def test_a_named_start_spans_each_mode_of_a_planted_tensor(init, form):
    for name in ("cp", "tucker", "ring", "shared-modes"):
        expression, shape, ranks = NETWORKS[name]
        array = np.einsum(expression, *random_cores(expression, shape, ranks), optimize=True)
        start = dtn.fit(form(array), ranks, expression, init=init, max_sweeps=0)
        terms, output = expression.split("->")
        for term, core in zip(terms.split(","), start.cores, strict=True):
            modes = "".join(letter for letter in term if letter in output)
            if modes and len(term) > len(modes):
                ours, theirs = (
                    np.einsum(f"{letters}->{modes}{''.join(x for x in letters if x not in modes)}", values)
                    for letters, values in ((term, core), (output, array))
                )
                rows = np.prod(ours.shape[: len(modes)])
                ours, theirs = ours.reshape(rows, -1), theirs.reshape(rows, -1)
                np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-7)


@pytest.mark.mpi
@pytest.mark.parametrize(("model", "method"), [("tucker", "hosvd"), ("tt", "tt-svd")])
@pytest.mark.parametrize("spike", [0, 1e4])
def test_the_quick_start_is_near_the_svd_even_if_its_sample_misses_a_spike(model, method, spike):
    array = planted(model, (20, 260, 210), noise=0.1)
    array[3, 5, 7] += spike
    quick = dtn.fit(array, 4, model, max_sweeps=1)
    assert 1 - quick.run.fit < 1.01 * (1 - dtn.fit(array, 4, method=method).run.fit)


def test_a_large_square_unfolding_is_iterated(monkeypatch):
    array, calls, original = decaying((700, 650)), [], dense_unfolding.iterate
    monkeypatch.setattr(dense_unfolding, "iterate", lambda *a: calls.append(1) or original(*a))
    best = np.linalg.norm(np.linalg.svd(array, compute_uv=False)[3:]) / np.linalg.norm(array)
    assert 1 - dtn.fit(array, 3, "tt", init="svd", max_sweeps=0).run.fit < 1.001 * best
    assert calls


def peak_bytes(call):
    call()  # kernels and modules load
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{"method": "hosvd"}, {"method": "hooi"}, {"init": "svd"}])
def test_singular_vectors_need_little_memory(options):
    corners = dtn.SparseTensor([[0, 0, 0], [99999] * 3], [3.0, 4.0])
    fitted, peak = peak_bytes(lambda: dtn.fit(corners, 2, "tucker", max_sweeps=2, **options))
    assert (fitted.run.fit, np.linalg.norm(fitted.core)) == pytest.approx((1, 5), abs=1e-7)
    assert peak < 10e6
    thin = np.random.default_rng(0).random((200, 200, 2))
    assert (
        peak_bytes(lambda: dtn.fit(thin, [5, 5, 2], "tucker", max_sweeps=2, **options))[1] < 5 * thin.nbytes
    )


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(rank=2, method="hosvd", ridge=1), "'hosvd' cannot honour ridge"),
        (dict(rank=2, method="hooi", nonnegative=True), "'hooi' cannot honour nonnegative"),
        (dict(rank=2, method="rtr-als", missing=True), "'rtr-als' cannot honour missing"),
        (dict(rank=2, method="tt-svd", starts=2), "'tt-svd' cannot honour starts"),
        (dict(rank=2, method="tr-svd", init="random"), "cannot honour init"),
        (dict(rank=2, method="tr-svd-rand", samples=5), "takes no samples"),
        (dict(rank=4, method="tr-svd"), "at most the first mode's size, 9, not 16"),
        (dict(error=0.1), "only 'tucker' and 'tt'"),
        (dict(error=0.1, model="tt", method="leverage"), "cannot keep to an error bound"),
        (dict(error=0.1, model="tt", ridge=1), "cannot be combined with ridge"),
        (dict(error=1e-9, model="tt", dtype="float32"), "float32 model cannot"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(options, message):
    with pytest.raises(dtn.InputError, match=message):
        dtn.fit(planted("tucker"), **options)


@pytest.mark.parametrize("name", ["tt-svd", "tr-svd", "tr-svd-rand"])
def test_a_method_for_dense_tensors_says_so(name):
    with pytest.raises(dtn.InputError, match=f"'{name}' needs a dense tensor"):
        dtn.fit(dtn.SparseTensor(np.arange(1000).repeat(3).reshape(-1, 3), np.ones(1000)), 2, method=name)
    with pytest.raises(dtn.InputError, match="needs every value of a FunctionTensor"):
        dtn.fit(as_function(planted("tt")), 2, method=name)


def test_an_error_bound_from_the_command_line(run_dtn, tmp_path):
    np.save(tmp_path / "x.npy", array := decaying((20, 9, 11)))
    run = json.loads(run_dtn("fit", "x.npy", "--method", "tt-svd", "--error", "0.01", "--json").stdout)
    model = dtn.load(tmp_path / "x.h5")
    assert 0.99 <= true_fit(model, array) < 1
    assert run["compression"] == pytest.approx(array.size / sum(core.size for core in model.cores))


@pytest.mark.mpi
@pytest.mark.parametrize("model", ["cp", "tr"])
@pytest.mark.slow
def test_the_start_of_a_large_dense_tensor_comes_from_its_fibers(model):
    array = planted(model, (90, 110, 120))
    first = dtn.fit(array, RANKS[model], model, max_sweeps=0).cores[0]
    first = first if model == "cp" else unfolded(first, 1)
    basis = leading(unfolded(array, 0), first.shape[1])
    assert np.linalg.norm(basis.T @ first) > 0.999 * np.linalg.norm(first)
    lone = np.zeros(array.shape)
    lone[50, 60, 70] = 1
    assert dtn.fit(lone, 1, model, max_sweeps=3).run.fit > 0.9999


def test_a_train_of_a_function_needs_few_of_its_values():
    asked = []

    def function(coords):
        asked.append(len(coords))
        return 1 / (1 + coords.sum(axis=1))

    train = dtn.fit(dtn.FunctionTensor(function, (100,) * 6), 6, "tt")
    assert sum(asked) <= 1e8
    held_out = np.random.default_rng(99).integers(100, size=(20000, 6))
    values = function(held_out)
    assert np.linalg.norm(train.predict(held_out) - values) < 1e-3 * np.linalg.norm(values)


@pytest.mark.parametrize("name", ["cp", "ring"])
def test_one_sampled_solve_is_within_one_plus_epsilon_of_the_optimum(name):
    """In expectation the squared residual exceeds the optimum's by about width / samples of it."""
    expression, _, ranks = NETWORKS[name]
    shape = (6, 40, 30, 20)[: expression.count(",") + 1]
    cores = [core**3 for core in random_cores(expression, shape, ranks)]
    matrix, sizes = design_matrix(expression, cores, 0)
    noise = np.random.default_rng(0).normal(size=(len(matrix), 6))
    wanted, network = matrix @ noise[: matrix.shape[1]] + noise, dtn.Network(expression, cores)
    best = np.linalg.norm(matrix @ np.linalg.lstsq(matrix, wanted)[0] - wanted)
    for samples in (100, 1000):
        ratios = []
        for seed in range(9):
            indices, probabilities = dtn.sample_rows(network, 0, samples, seed=seed)
            rows, weights = np.ravel_multi_index(indices.T, sizes), probabilities[:, None] ** -0.5
            solved = np.linalg.lstsq(weights * matrix[rows], weights * wanted[rows])[0]
            ratios.append(np.linalg.norm(matrix @ solved - wanted) / best)
        assert 1 < np.median(ratios) < 1 + matrix.shape[1] / samples
