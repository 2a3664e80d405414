import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import covtide as ct
from covtide.plot.excerpts import covariance_among


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def rows(rng):
    return ct.simulate.series(ct.simulate.design("chain", 10), 200, random_state=rng)


@pytest.mark.parametrize("kind", ["correlation", "partial-correlation"])
def test_the_heat_map_shows_the_matrix(kind, rows, ax):
    fitted = ct.GraphicalLasso(0.1).fit(rows)
    drawn = ct.plot.heatmap(fitted, kind, cluster=False, ax=ax).images[0].get_array()
    np.testing.assert_allclose(drawn, fitted.to_frame(kind), atol=1e-6)


def test_clustering_brings_interleaved_blocks_together(rng, ax):
    rows = np.tile(rng.standard_normal((100, 2)), 4) + 0.3 * rng.standard_normal((100, 8))
    drawn = ct.plot.heatmap(ct.SampleCovariance().fit(rows), ax=ax).images[0].get_array()
    np.testing.assert_array_equal(drawn > 0.5, np.kron(np.eye(2), np.ones((4, 4))))


def test_the_network_has_a_line_for_each_edge(rows, ax):
    fitted = ct.GraphicalLasso(n_edges=9).fit(rows)
    assert len(ct.plot.network(fitted, ax=ax).collections[0].get_segments()) == 9


def test_the_spectrum_and_its_noise_edge(rows, ax):
    sample, _, edge = ct.plot.spectrum(ct.ShrinkageCovariance().fit(rows), rows, ax=ax).lines
    np.testing.assert_allclose(sample.get_ydata(), np.linalg.eigvalsh(np.corrcoef(rows.T))[::-1])
    assert edge.get_ydata()[0] == pytest.approx((1 + np.sqrt(10 / 200)) ** 2)


def test_the_validation_curve_is_lowest_at_the_choice(rows, ax):
    fitted = ct.GraphicalLasso(refit=False).fit(rows)
    alphas, losses = ct.plot.validation(fitted, ax=ax).lines[0].get_data()
    assert alphas[np.argmin(losses)] == fitted.alpha_
    with pytest.raises(ValueError, match="validated nothing"):
        ct.plot.validation(ct.GraphicalLasso(0.1).fit(rows), ax=ax)


@pytest.mark.parametrize(
    "estimator", [ct.FactorCovariance(2, residual=ct.GraphicalLasso(0.3)), ct.TaperedCovariance(3)]
)
def test_an_excerpt_equals_that_part_of_the_dense_matrix(estimator, rows, monkeypatch):
    monkeypatch.setattr("covtide.plot.excerpts.MOST_WHOLE", 5)
    fitted, some = estimator.fit(rows), np.array([1, 2, 7])
    np.testing.assert_allclose(
        covariance_among(fitted.matrix_, some), fitted.covariance_[np.ix_(some, some)], atol=1e-12
    )


def test_a_map_shows_the_first_level_with_data_and_names_it(rng, ax):
    cells = rng.standard_normal((4, 3, 2))
    cells[..., 0] = np.nan
    values = xr.DataArray(cells, {"lon": [0, 5, 10, 15], "lat": [0, 5, 10], "depth": [0, 50]})
    assert ct.plot.field(values, "Mode 1", ax=ax).get_title() == "Mode 1 at depth 50"
    np.testing.assert_array_equal(ax.collections[0].get_array(), cells[..., 1].T)


def test_the_network_names_grid_cells_by_their_coordinates(ax):
    cells = {"source": ["latitude=57.5 longitude=192.5"], "target": ["latitude=57.5 longitude=197.5"], "weight": [1]}
    assert ct.plot.network(pd.DataFrame(cells), ax=ax).texts[0].get_text() == "57.5, 192.5"
