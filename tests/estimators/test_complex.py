"""Complex rows, against plain complex arithmetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from sklearn.base import clone

import covtide as ct

P = 8
TAKERS = [
    ct.SampleCovariance(),
    ct.ShrinkageCovariance(),
    ct.FactorCovariance(),
    ct.FactorCovariance(1, residual=ct.GraphicalLasso()),
    ct.TaperedCovariance(),
    ct.GraphicalLasso(),
    ct.BestCovariance(),
]


def noise(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


def chain(rng, n, p=P):
    """Rows whose precision links neighbours alone, with random phases, and their covariance."""
    root = np.linalg.inv(np.eye(p) + np.diag(0.6 * np.exp(2j * np.pi * rng.random(p - 1)), 1))
    return noise(rng, n, p) @ root.T, root @ root.conj().T


def density(rows, covariance):
    distances = np.sum(rows.conj().T * np.linalg.solve(covariance, rows.T), axis=0).real
    return -(distances + np.linalg.slogdet(np.pi * covariance)[1]), distances


@pytest.mark.parametrize("estimator", TAKERS, ids=repr)
def test_a_complex_fit_is_consistent_accurate_and_saved(estimator, rng, tmp_path):
    Z, truth = chain(rng, 600)
    Z += 3 - 2j
    ct.save(clone(estimator).fit(Z), tmp_path / "fit.covtide")
    fitted = ct.load(tmp_path / "fit.covtide")
    covariance, b = fitted.covariance_, noise(rng, P, 2)
    assert np.array_equal(covariance, covariance.conj().T)
    assert np.linalg.norm(covariance - truth) < 0.25 * np.linalg.norm(truth)
    np.testing.assert_allclose(fitted.location_, Z.mean(axis=0))
    np.testing.assert_allclose(fitted.precision_ @ covariance, np.eye(P), atol=1e-9)
    np.testing.assert_allclose(fitted.solve(b), np.linalg.solve(covariance, b))
    np.testing.assert_allclose(fitted.dot(b[:, 0]), covariance @ b[:, 0])
    scores, distances = density(Z - fitted.location_, covariance)
    np.testing.assert_allclose(fitted.score(Z), scores.mean())
    np.testing.assert_allclose(fitted.mahalanobis(Z), distances)


@pytest.mark.parametrize("estimator", TAKERS, ids=repr)
def test_phases_and_units_of_variables_change_nothing(estimator, rng):
    Z, gains = chain(rng, 40)[0], np.exp(2j * np.pi * rng.random(P)) * np.geomspace(1e-5, 1e3, P)
    plain, turned = (clone(estimator).fit(rows).covariance_ for rows in (Z, Z * gains))
    np.testing.assert_allclose(turned / np.outer(gains, gains.conj()), plain, atol=0.01)


def test_the_sample_covariance_with_weights_groups_and_confounds(rng):
    Z, weights, groups, drift = chain(rng, 60)[0], rng.random(60), np.arange(60) // 20, rng.standard_normal(60)
    fitted = ct.SampleCovariance().fit(Z, sample_weight=weights)
    np.testing.assert_allclose(fitted.covariance_, np.cov(Z.T, aweights=weights, bias=True))
    design = np.c_[np.eye(3)[groups], drift]
    coef = np.linalg.lstsq(design, Z)[0]
    rest, fitted = Z - design @ coef, ct.SampleCovariance().fit(Z, groups=groups, confounds=drift)
    np.testing.assert_allclose(fitted.covariance_, rest.T @ rest.conj() / 60)
    np.testing.assert_allclose(fitted.confound_coef_[0], coef[-1])
    np.testing.assert_allclose(
        fitted.score(Z, groups=groups, confounds=drift), density(rest, fitted.covariance_)[0].mean()
    )


def test_the_graph_is_the_chain_and_noise_has_none(rng):
    fitted = ct.GraphicalLasso().fit(chain(rng, 200, 15)[0])
    edges = fitted.edges().head(14)
    assert (edges.target - edges.source == 1).all() and fitted.sparse_precision_.nnz < 60
    partial = fitted.to_frame("partial-correlation").to_numpy()[edges.source, edges.target]
    np.testing.assert_allclose(edges.weight * np.exp(1j * edges.phase), partial)
    # Twins in different folds would confirm each other's chance links.
    assert sum(len(ct.GraphicalLasso(independent=True).fit(noise(rng, 30, 15)).edges()) for _ in range(3)) < 6


def test_factors_are_counted_once(rng):
    Z = 3 * noise(rng, 200, 3) @ noise(rng, 3, 30) + noise(rng, 200, 30)
    assert ct.FactorCovariance().fit(Z).n_factors_ == 3
    given = ct.FactorCovariance(2).fit(Z)
    assert given.n_factors_ == 2 and not hasattr(given, "loadings_")


def test_labels_gaps_outliers_and_odd_columns(rng):
    Z, truth = chain(rng, 800, 3)
    frame = pd.DataFrame(Z, columns=list("abc")).assign(real=rng.standard_normal(800), flat=2 + 1j, none=np.nan)
    frame.loc[::7, "a"], frame.loc[5, "b"] = np.nan, 1e6j
    with pytest.warns(ct.OutlierWarning):
        fitted = ct.ShrinkageCovariance().fit(frame)
    assert fitted.excluded_ == ["flat", "none"] and fitted.location_[4] == 2 + 1j
    assert fitted.outliers_[["row", "variable", "value"]].to_numpy().tolist() == [[5, "b", 1e6j]]
    np.testing.assert_allclose(fitted.covariance_[:3, :3], truth, atol=0.2)
    seen = density(frame.to_numpy()[:1, 1:4] - fitted.location_[1:4], fitted.covariance_[1:4, 1:4])[0]
    np.testing.assert_allclose(fitted.score(frame.iloc[:1, ::-1]), seen)


def test_a_masked_field(rng):
    field = xr.DataArray(noise(rng, 50, 3, 4), dims=("time", "y", "x"))
    field[:, 0, 1] = np.nan
    cells = np.delete(field.to_numpy().reshape(50, -1), 1, axis=1)
    np.testing.assert_allclose(ct.SampleCovariance().fit(field).covariance_, np.cov(cells.T, bias=True))
    fitted = ct.BestCovariance().fit(field)
    np.testing.assert_allclose(fitted.dot(fitted.solve(field[0])), field[0])


@pytest.mark.parametrize("n", [2, 5, 9])
def test_few_rows_give_a_definite_estimate(n, rng):
    assert np.linalg.eigvalsh(ct.BestCovariance().fit(noise(rng, n, 12)).covariance_).min() > 1e-3


@pytest.mark.parametrize(
    "estimator",
    [
        *(kind() for kind in (ct.ThresholdedCovariance, ct.CholeskyPrecision, ct.VecchiaPrecision, ct.Clime)),
        *(kind() for kind in (ct.NeighborhoodSelection, ct.PCAlgorithm, ct.TimeVarying, ct.EOF)),
        ct.BestCovariance([ct.ShrinkageCovariance(), ct.Clime()]),
        ct.FactorCovariance(residual=ct.ThresholdedCovariance()),
        ct.GraphicalLasso(n_edges=3),
    ],
    ids=repr,
)
def test_the_others_refuse(estimator, rng):
    with pytest.raises(ValueError, match=r"[Cc]omplex"):
        estimator.fit(noise(rng, 40, 4))


@pytest.mark.parametrize(
    "use",
    [
        lambda fit, Z: fit.whiten(Z),
        lambda fit, Z: fit.impute(Z.real),
        lambda fit, Z: fit.sample(3),
        lambda fit, Z: fit.correlation_with(0),
        lambda fit, Z: fit.loadings_,
        lambda fit, Z: ct.minimum_variance(fit),
        lambda fit, Z: ct.risk(fit, np.ones(4)),
        lambda fit, Z: ct.norms.stein_loss(fit, np.eye(4)),
        lambda fit, Z: ct.plot.heatmap(fit, ax=Figure().subplots()),
        lambda fit, Z: ct.SampleCovariance().fit(Z.real).score(Z),
    ],
)
def test_what_needs_a_real_fit_refuses(use, rng):
    Z = noise(rng, 40, 4)
    with pytest.raises(ValueError, match="complex"):
        use(ct.FactorCovariance(1).fit(Z), Z)
