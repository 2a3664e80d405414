import numpy as np
import pytest
from scipy.signal import lfilter

import covtide as ct


def smooth_field(seed, n, p, persistences, noise=1e-5):
    """Thirty modes of quickly falling variance, each an autoregression, and very little else."""
    rng = np.random.default_rng(seed)
    modes = np.linalg.qr(rng.standard_normal((p, 30)))[0].T * 0.7 ** np.arange(30)[:, None]
    scores = [lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.standard_normal(n + 50))[50:] for phi in persistences]
    return np.column_stack(scores) @ modes + noise * rng.standard_normal((n, p))


@pytest.mark.parametrize("seed", range(3))
def test_gaps_do_not_hide_that_weak_modes_have_their_own_dynamics(seed):
    rows = smooth_field(seed, 128, 150, np.where(np.arange(30) < 6, 0.75, 0))
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    assert not ct.ShrinkageCovariance().fit(rows).settings_["prewhiten"]


@pytest.mark.parametrize("seed", range(3))
def test_shared_dynamics_are_filtered_despite_gaps(seed):
    rows = ct.simulate.series(ct.simulate.design("spatial", 100), 150, 0.8, random_state=seed)
    rows[np.random.default_rng(0).random(rows.shape) < 0.15] = np.nan
    assert ct.ShrinkageCovariance().fit(rows).settings_["prewhiten"]


@pytest.mark.parametrize("seed", range(3))
def test_correcting_the_variances_of_a_low_rank_field_leaves_new_rows_possible(seed):
    rows = smooth_field(seed, 160, 200, np.linspace(0.9, 0.3, 30), noise=1e-6)
    filtered = ct.ShrinkageCovariance(prewhiten=True).fit(rows[:60])
    cautious = ct.ShrinkageCovariance("linear").fit(rows[:60])
    assert filtered.score(rows[100:]) > cautious.score(rows[100:]) - 200  # one nat for each variable
