from dataclasses import dataclass

import numpy as np
import pytest

import covtide as ct
from covtide.data.table import ingest
from covtide.families.glasso import FOLD_TOL, Glasso
from covtide.fitting.fit import Options, fit
from covtide.solvers.errors import ConvergenceError


@dataclass(frozen=True, eq=False, kw_only=True)
class Coarse(Glasso):
    def _estimate(self, moments, start):
        if self.tol < FOLD_TOL:
            raise ConvergenceError
        return super()._estimate(moments, start)


def test_a_chosen_setting_falls_back_to_the_tolerance_of_its_folds_and_a_given_one_does_not(rng):
    series = ingest(ct.simulate.series(ct.simulate.design("chain", 10), 200, random_state=rng)).series
    result, exact = (fit(family, series, Options()) for family in (Coarse(), Glasso()))
    assert result.settings["tolerance"] == "as in validation" and "tolerance" not in exact.settings
    np.testing.assert_allclose(result.matrix.dense(), exact.matrix.dense(), atol=0.02)
    with pytest.raises(ConvergenceError):
        fit(Coarse(value=0.1), series, Options())


def test_a_search_in_which_every_trial_fails_says_so(rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 10), 200, random_state=rng)
    with pytest.warns(UserWarning, match="a formula chose"):
        fitted = ct.GraphicalLasso(loss=lambda *_: np.nan).fit(rows)
    assert fitted.settings_["selection"] == "formula" and np.isinf(fitted.selection_["loss"]).all()
    assert len(fitted.edges()) >= 9


def test_factors_of_duplicate_columns_leave_an_invertible_estimate(rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 12), 120, random_state=rng)
    fitted = ct.FactorCovariance(11, residual=ct.GraphicalLasso()).fit(np.c_[rows, rows[:, :3], -2 * rows[:, 0]])
    np.testing.assert_allclose(fitted.covariance_ @ fitted.precision_, np.eye(16), atol=1e-6)
