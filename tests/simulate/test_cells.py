"""The calibration cells have the margins and time structures that they name, and unrelated columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from covtide.simulate import DYNAMICS, MARGINS, cell


def autocorrelation(rows, lag):
    rows = rows - rows.mean(axis=0)
    return (rows[lag:] * rows[:-lag]).sum(axis=0) / np.square(rows).sum(axis=0)


@pytest.mark.parametrize("dynamics", DYNAMICS)
@pytest.mark.parametrize("margin", MARGINS)
def test_columns_are_uncorrelated(margin, dynamics):
    drawn = cell(margin, dynamics, 4000, 8, 0)
    rows = pd.DataFrame(drawn.rows)
    if drawn.groups is not None:
        rows -= rows.groupby(drawn.groups).transform("mean")
    found = rows.corr().to_numpy()[np.triu_indices(8, 1)]
    assert abs(found.mean()) < 0.02
    assert abs(found).max() < 0.15


def test_time_structures():
    rows = {name: cell("gaussian", name, 5000, 20, 1).rows for name in DYNAMICS}
    assert np.ptp(autocorrelation(rows["own_ar"], 1)) > 0.6
    assert [autocorrelation(rows["seasonal"], lag).mean() for lag in (1, 12)] == pytest.approx([0, 0.8], abs=0.03)
    assert np.mean(rows["long_memory"][1:] * rows["long_memory"][:-1]) == pytest.approx(2**0.6 - 1, abs=0.04)
    assert autocorrelation(rows["garch"] ** 2, 1).mean() > 0.1
    power = np.abs(np.fft.rfft(rows["filtered"], axis=0)) ** 2
    assert power[np.r_[:100, 801:2501]].sum() < 1e-12 * power.sum()


def test_margins_survive_the_time_structure():
    logs = np.log(cell("lognormal", "own_ar", 2000, 20, 2).rows.ravel())
    assert stats.kstest(logs, "norm").pvalue > 0.01
    assert np.mean(cell("rain", "seasonal", 2000, 5, 2).rows == 0) == pytest.approx(0.7, abs=0.02)
    assert set(cell("items", "garch", 500, 2, 2).rows.ravel()) == {1, 2, 3, 4, 5}


def test_bad_names_and_sizes():
    with pytest.raises(ValueError, match="unknown margin 'beta'"):
        cell("beta", "white", 100, 2)
    with pytest.raises(ValueError, match="at least 40 rows"):
        cell("rare", "white", 10, 2)
