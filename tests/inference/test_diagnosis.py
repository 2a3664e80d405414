import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import covtide as ct
from covtide import simulate

SIGMA = simulate.design("chain", 20)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("phi", [0, 0.5, 0.9, -0.6])
def test_autoregression_has_bartletts_sample_size_and_no_other_symptom(phi):
    found = ct.diagnose(simulate.series(SIGMA, 2000, phi, random_state=0))
    assert found.autocorrelation == pytest.approx(phi, abs=0.02)
    assert found.effective_sample_size == pytest.approx(2000 * (1 - phi**2) / (1 + phi**2), rel=0.15)
    assert (found.regime, found.alpha, found.tail_index, found.period) == ("weak", np.inf, np.inf, None)
    assert not found.trending + found.wandering + found.seasonal
    assert found.wild_cells.empty
    assert found.gist.count(". ") == 0


@pytest.mark.parametrize(("df", "regime"), [(3, "outside"), (5, "weak"), (9, "weak")])
def test_tail_index_is_found_behind_memory(df, regime):
    found = ct.diagnose(simulate.series(SIGMA, 4000, 0.8, df=df, random_state=0))
    assert (found.tail_index, found.regime) == (pytest.approx(df, rel=0.2), regime)


@pytest.mark.parametrize(("alpha", "regime"), [(0.125, "strong"), (0.8, "weak")])
def test_polynomial_memory_sets_the_regime(alpha, regime):
    found = ct.diagnose(simulate.polynomial_memory(SIGMA, alpha, 5000, df=9).sample(5000, 0))
    assert (found.alpha, found.regime) == (pytest.approx(alpha, abs=0.15), regime)


def test_each_symptom_is_named_despite_gaps_and_shuffled_dates(rng):
    times = pd.date_range("1990", periods=400, freq="MS")
    frame = pd.DataFrame(rng.normal(size=(400, 7)), times, list("abcdefg")).assign(g=1.0)
    frame["a"] += np.linspace(0, 3, 400)
    frame["b"] += 2 * np.sin(np.arange(400) * np.pi / 6)
    frame["c"] = frame["c"].cumsum()
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    frame.loc[times[7], "d"] = 50.0
    found = ct.diagnose(frame[::-1])
    assert (found.trending, found.seasonal, found.wandering, found.excluded) == (["a"], ["b"], ["c"], ["g"])
    assert (found.period, found.missing) == pytest.approx((12, 0.05), abs=0.03)
    assert found.wild_cells.to_numpy().tolist() == [[392, times[7], "d", 50.0]]
    assert "trend in variable a" in found.gist
    assert "12 rows, in b" in str(found)


def test_prices_are_told_from_returns(data):
    prices = pd.read_csv(data / "huge_stockdata_prices.csv")
    assert "log-returns" in ct.diagnose(prices).gist
    returns = ct.diagnose(np.log(prices).diff())
    assert not returns.wandering
    assert returns.tail_index < 6
    sizes = returns.wild_cells["value"].abs()  # unadjusted splits, where no real fall could be as large
    assert len(sizes) > 100 and sizes.min() > 0.3


def test_sea_temperature_has_a_yearly_cycle(data):
    found = ct.diagnose(xr.load_dataset(data / "HadISST_sst_5x5.nc")["sst"])
    assert found.period == pytest.approx(12, abs=0.1)
    assert len(found.seasonal) > 400


def test_a_week_is_not_mistaken_for_its_harmonic(rng):
    angles = np.arange(365)[:, None] * 2 * np.pi / 7
    found = ct.diagnose(rng.normal(size=(365, 5)) + np.sin(angles) + 1.5 * np.sin(2 * angles))
    assert found.period == pytest.approx(7, abs=0.02)


def test_rows_are_neighbours_only_within_groups():
    rows = simulate.series(SIGMA, 300, 0.9, random_state=0)
    assert ct.diagnose(rows, groups=np.arange(300), group_means=False).effective_sample_size == 300
    assert ct.diagnose(rows, independent=True).effective_sample_size == 300


def test_a_wide_table_is_sampled(rng):
    rows = rng.normal(size=(60, 5000)) + np.linspace(0, 20, 60)[:, None]
    assert "of 600 sampled variables" in ct.diagnose(rows).gist


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=70),
        elements=st.sampled_from([0, 1, -3, 1e6, np.nan]),
    )
)
def test_awkward_tables_get_an_answer(rows):
    rows[:2, 0] = 1, 2
    rows[0, 1] = 7
    found = ct.diagnose(rows)
    assert 0 <= found.effective_sample_size <= len(rows)
    varying = [column for column in rows.T if len(set(column[np.isfinite(column)])) > 1]
    assert found.effective_sample_size > 0 or np.isfinite(varying).sum(axis=0).max() == 1  # no pair shares a row
    assert "nan" not in found.gist + str(found)


@given(seed=st.integers(0, 50), scale=st.floats(1e-6, 1e6))
def test_units_do_not_matter(seed, scale):
    rows = simulate.series(SIGMA, 100, 0.5, df=4, random_state=seed)
    assert ct.diagnose((rows + 3) * scale ** np.linspace(0, 1, 20)).gist == ct.diagnose(rows).gist


def test_declared_independence_is_not_reported_as_measured(rng):
    assert "taken as independent" in ct.diagnose(rng.standard_normal((100, 4)).cumsum(axis=0), independent=True).gist


@pytest.mark.parametrize("kind", ["none", "anomalies"])
def test_the_warming_of_the_sea_is_named_and_the_advice_removes_it(data, kind):
    field = ct.transform(ct.read(data / "HadISST_sst_5x5.nc"), kind)
    found = ct.diagnose(field)
    assert len(found.trending) / found.n_examined == pytest.approx(0.79, abs=0.02)
    assert "trend shared by" in found.gist and "detrend" in found.gist
    assert not found.like_prices
    assert not ct.diagnose(ct.transform(field, "detrend")).trending


def test_a_shared_trend_is_told_from_a_persistent_mode(rng):
    def shared(slope):
        mode = simulate.series(np.eye(1), 300, 0.8, random_state=rng)
        return ct.diagnose(0.3 * mode + rng.normal(size=(300, 40)) + np.linspace(0, slope, 300)[:, None]).shared_trend

    assert sum(shared(0) for _ in range(30)) <= 3
    assert sum(shared(0.8) for _ in range(10)) >= 8


def test_tails_and_outliers_come_with_advice(rng):
    rows = rng.standard_t(3, (2000, 10))
    rows[5, 2] = 1e5
    found = ct.diagnose(rows)
    assert "normal-scores" in found.gist and "1 cell is an outlier" in found.gist and "robust=False" in found.gist
    assert "wild" not in str(found)
    assert ct.diagnose(ct.transform(rows, "normal-scores")).tail_index == np.inf


@pytest.mark.parametrize(
    ("symptom", "advice"),
    [
        (lambda noise: 8 * noise.cumsum(), "a random walk in variable 3: try the diff"),
        (lambda noise: np.linspace(0, 6, len(noise)), "a trend in variable 3: try the detrend"),
        (lambda noise: 3 * np.sin(np.arange(len(noise)) * np.pi / 6), "12 rows in variable 3: try the anomalies"),
    ],
)
def test_a_symptom_of_one_variable_has_its_advice(symptom, advice):
    rows = np.random.default_rng(0).standard_normal((600, 31))
    assert "try" not in ct.diagnose(rows[:, :30]).gist
    rows[:, 3] += symptom(rows[:, 30])
    assert advice in ct.diagnose(rows[:, :30]).gist
