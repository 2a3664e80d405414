import numpy as np
import pytest

import covtide as ct
from covtide.data.table import ingest
from covtide.fitting.gaps import Completion
from covtide.fitting.preparation import prepare
from covtide.matrices.explicit import Explicit
from covtide.norms import stein_loss


def test_an_e_step_equals_conditioning_row_by_row(rng):
    sigma = ct.simulate.design("chain", 5) * np.outer(range(1, 6), range(1, 6))
    rows = ct.simulate.series(sigma, 40, random_state=rng)
    rows[rng.random(rows.shape) < 0.3] = np.nan
    expected = np.zeros((5, 5))
    for row in rows:
        seen = ~np.isnan(row)
        gain = sigma[:, seen] @ np.linalg.inv(sigma[np.ix_(seen, seen)])
        expected += (np.outer(gain @ row[seen], gain @ row[seen]) + sigma - gain @ sigma[seen]) / 40
    prepared = prepare(ingest(rows, assume_centered=True).series, False, False)
    completion = Completion(prepared, np.ones(40), prepared.series.moments())
    np.testing.assert_allclose(completion.moments(Explicit(sigma)).dense, expected, atol=1e-9)


@pytest.mark.parametrize("phi", [0, 0.8])
@pytest.mark.parametrize("pattern", ["random", "late"])
def test_gaps_cost_little(phi, pattern, rng):
    sigma = ct.simulate.design("spatial", 50)
    rows = ct.simulate.series(sigma, 400, phi, random_state=rng)
    missing = rng.random(rows.shape) < 0.2 if pattern == "random" else np.outer(np.arange(400) < 200, np.arange(50) % 2)
    whole, gappy = (ct.GraphicalLasso().fit(each) for each in (rows, np.where(missing, np.nan, rows)))
    assert gappy.settings_["gaps"] == "em"
    assert stein_loss(gappy.precision_, sigma) < 1.9 * stein_loss(whole.precision_, sigma)
