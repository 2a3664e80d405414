"""The estimator that chooses among the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator, family_of
from covtide.estimators.factor import FactorCovariance
from covtide.estimators.places import places_of
from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.registry import METHODS, WITH_FACTORS, Needs


@dataclass(repr=False, eq=False)
class BestCovariance(CovarianceEstimator):
    """Cross-validate every method on the same blocks of time, and blend the best. Start here.

    Each candidate is tuned on the same few of the folds, which suit dependent rows [1]_. The precision matrices of the
    best five at most are then averaged, with weights chosen on all the folds as in stacking [2]_.

    Parameters
    ----------
    candidates : list or dict of estimators, optional
        What to choose among. By default: shrinkage, factor models, Vecchia, thresholding, tapering, and the graphical
        lasso and (where variables have an order) banded Cholesky, each with and without factors.
    standardize : bool, default=True
        Regularise the correlation matrix and scale it back, so that the units of the variables never change a graph.
    assume_centered : bool, default=False
        Take the mean as zero, and do not estimate it.
    independent : bool, default=False
        Treat the rows as exchangeable samples, not as a time series: no prewhitening, no allowance for autocorrelation,
        and shuffled folds in any cross-validation.
    group_means : bool, default=True
        Give each of the ``groups`` passed to `fit` its own mean. False gives them all one mean.
    prewhiten : "auto" or bool, default="auto"
        Remove autocorrelation with one autoregressive filter for all series; the target is still the covariance of the
        rows. "auto" does so only if the series share their dynamics, and True skips that check.
    robust : "auto" or bool, default="auto"
        Replace outliers by the median of their column, and give heavy-tailed rows Student-t weights. "auto" replaces
        only isolated values beyond 32 robust standard deviations that the tail of their column does not explain; True
        cuts at six.
    cv : "auto", "random-split", int, splitter or iterable, default="auto"
        The cross-validation scheme. "auto" holds out contiguous blocks of time, with a buffer of rows beside each. Also
        accepted: a number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or "random-split",
        the repeated random splits of Bickel and Levina for independent rows.
    loss : {"auto", "likelihood", "frobenius", "spectral", "l1", "portfolio"}, default="auto"
        What cross-validation minimises: the negative Gaussian log-likelihood, a norm of the difference from the
        held-out covariance, or the held-out variance of the minimum-variance portfolio. "auto" is "frobenius" for
        thresholding and tapering, "l1" with ``cv="random-split"``, and otherwise "likelihood".
    coords : array-like of shape (p,) or (p, d), optional
        Where each variable lies; labels are matched to the columns of X. By default, at the latitudes and longitudes of
        a DataArray, or else one step apart along its dimensions or in the order of the columns.
    metric : {"euclidean", "sphere", "precomputed"}, default="euclidean"
        For "sphere", ``coords`` are degrees of latitude and longitude, and distances are chords in km. For
        "precomputed", ``coords`` is the p × p matrix of distances.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    ranking_ : DataFrame
        Each ``candidate``, best first: its held-out ``loss``, how far it is ``behind`` the best, its ``weight``, its
        ``settings``, and a ``note`` if it was skipped. At most the first five were scored on every fold.
    weights_ : dict
        The weight of each method in the blend.
    sparse_covariance_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse covariance.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse precision.
    location_ : ndarray of shape (p,)
        The mean of each variable.
    selection_ : DataFrame
        The cross-validation curve: each setting that was tried, with its held-out ``loss``.
    outliers_ : DataFrame
        The ``row``, ``time``, ``variable`` and ``value`` of each outlier that was replaced.
    rank_ : int
        The dimensions that the variables span: their number, less any exact linear relations among them.
    matrix_ : Matrix
        The estimate for the variables that were not excluded, in its dense, sparse or low-rank form.
    settings_ : dict
        Every choice that the fit made.
    effective_sample_size_ : float
        How many independent, complete rows the data are worth.
    excluded_ : list
        The variables left out: constant, never observed, or explained by groups and confounds.
    group_labels_ : Index of length g, or None
        The groups that were given their own means.
    group_means_ : ndarray of shape (g, p), or None
        The mean of each group, with any confounds at their own means.
    confound_names_ : Index of length c, or None
        The names of the confounds.
    confound_means_ : ndarray of shape (c,), or None
        The mean of each confound.
    confound_coef_ : ndarray of shape (c, p), or None
        The effect of one unit of each confound on each variable.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    GraphicalLasso : A sparse precision matrix by penalised likelihood.
    FactorCovariance : Common factors plus a regularised residual covariance.
    ShrinkageCovariance : Ledoit–Wolf shrinkage, which assumes no structure.
    TimeVarying : Follows a covariance that changes over time.

    Notes
    -----
    ``prewhiten``, ``robust``, ``cv`` and ``loss`` apply to all candidates, in place of their own. ``coords`` and
    ``metric`` go to the default tapering and Vecchia candidates.

    References
    ----------
    .. [1] Burman, P., Chow, E. and Nolan, D. (1994). A cross-validatory method for dependent data. Biometrika 81,
       351–358.
    .. [2] Breiman, L. (1996). Stacked regressions. Machine Learning 24, 49–64.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("factor", 50, random_state=0), 300, phi=0.5, random_state=1)
    >>> ct.BestCovariance().fit(rows).ranking_.candidate[0].startswith("factor")
    True
    """

    candidates: Sequence[CovarianceEstimator] | Mapping[str, CovarianceEstimator] | None = None
    _: KW_ONLY
    coords: Any = None
    metric: str = "euclidean"

    def _family(self, layout: Layout) -> Family:
        candidates, needs = self._defaults(layout) if self.candidates is None else (self.candidates, {})
        if not len(candidates):
            raise ValueError("candidates is empty: give at least one estimator, or None for the usual ones.")
        if isinstance(candidates, Mapping):
            members = {label: family_of(each, layout, "candidates") for label, each in candidates.items()}
        else:
            members, seen = {}, Counter[str]()
            for family in (family_of(each, layout, "candidates") for each in candidates):
                seen[family.name] += 1
                members[family.name if seen[family.name] == 1 else f"{family.name} {seen[family.name]}"] = family
        return Blend(members=members, needs=needs, standardize=self.standardize)

    def _defaults(self, layout: Layout) -> tuple[dict[str, CovarianceEstimator], dict[str, Needs]]:
        """Return the registry's candidates, and what each needs of the data."""
        has_coords = self.coords is not None or layout.sphere() is not None
        is_field = places_of(layout, self.coords, self.metric) is not None
        estimators, needs = {}, {}
        for method in METHODS.values():
            for candidate in method.candidates:
                label = WITH_FACTORS * candidate.with_factors + (candidate.label or method.name)
                estimator, needs[label] = method.estimator(**candidate.parameters), candidate.needs
                if hasattr(estimator, "coords"):
                    estimator.coords, estimator.metric = self.coords, self.metric
                    if has_coords:
                        needs[label] &= ~Needs.ORDER
                if not is_field:
                    needs[label] &= ~Needs.NO_LARGE_FIELD
                if candidate.with_factors:
                    estimator = FactorCovariance(residual=estimator)
                estimators[label], estimator.standardize = estimator, self.standardize
        return estimators, needs

    @property
    def ranking_(self) -> pd.DataFrame:
        """Each `candidate`, best first: its held-out `loss`, how far it is `behind`, its `weight`, and a `note`."""
        return self._frame("ranking", ["candidate", "loss", "behind", "weight", "settings", "note"])
