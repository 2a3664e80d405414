"""`Cohort`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from covtide.cohort.borrowing import Borrowing, on_graph
from covtide.cohort.population import Pool
from covtide.cohort.subjects import Subject, naming, require_rows, split_subjects, tables_of
from covtide.cohort.tuning import tune, tuned_alone
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import run
from covtide.data.screening import warn_of_outliers
from covtide.data.table import Table
from covtide.estimators.base import CovarianceEstimator, SeriesEstimator, family_of
from covtide.estimators.best import BestCovariance
from covtide.estimators.parameters import one_of
from covtide.estimators.results import KINDS
from covtide.families.base import Family
from covtide.fitting.fit import Fit, Options, fit
from covtide.moments.footprint import Footprint
from covtide.moments.series import Series
from covtide.preprocess.preparation import Prepared

_FOOTPRINT = Footprint(copies=24, vectors=24, gap_copies=12)
FEATURES = ("tangent", *KINDS)
_WITH_DIAGONAL = ("tangent", "covariance", "precision")
_MATRICES = 4  # of p × p that each subject holds: its moments, its estimate, and a factor and inverse of that
_WORKING_MATRICES = 80  # while the borrowing is validated: a few for each fold

Job = tuple[Any, Series, Options, Prepared | None]  # a subject's name and rows, and how they are or were prepared


@dataclass(repr=False, eq=False)
class Cohort(TransformerMixin, SeriesEstimator):
    """Estimate the covariance of a population, and that of each subject with the help of all the others.

    A subject's precision is an average of its own estimate and of one drawn towards the population's by a ridge [1]_.
    Held-out blocks of time choose how far, once for all subjects, so that their estimates are comparable. Unrelated
    subjects borrow little or nothing, and a long record borrows less than a short one. Only if subjects are so unlike
    that one setting for all would cost more than borrowing gains is each one's own estimate tuned apart.

    Parameters
    ----------
    estimator : estimator, optional
        The covariance estimator for the population and for each subject's own estimate; by default `BestCovariance`.
        It also says how rows are prepared. With one that finds a sparse precision, such as `GraphicalLasso`, every
        subject has the population's graph, with its own strengths. Its ``cv`` is not used.
    kind : {"tangent", "correlation", "partial-correlation", "covariance", "precision"}, default="tangent"
        The features that `transform` gives. "tangent" is the matrix logarithm of a subject's correlations, whitened by
        the population's [2]_.
    groups, confounds : str or list of str, optional
        Names of columns, which stand in for those arguments of every method. Use these in a pipeline.

    Attributes
    ----------
    population_ : estimator
        A fitted copy of ``estimator``: the pooled correlations, at the geometric mean of the subjects' variances.
    subjects_ : list or dict of BestCovariance
        Each subject's fitted estimate, in its own units. It is a dict if the subjects have names.
    settings_ : dict
        The ``weights`` of the borrowed and the own estimate; the ``prior_rows`` that the population counts as; the
        ``link_spread``, by which share of its size a link differs between subjects; and the settings of the ``own``.
    selection_ : DataFrame
        The held-out ``loss`` of each way of borrowing, in nats for each value.
    excluded_ : list
        The variables left out: constant or never observed, in every subject.
    layout_ : Layout
        The labels of the variables, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    group_test : Which links differ between groups of subjects.
    BestCovariance : The estimate for one record alone.

    References
    ----------
    .. [1] van Wieringen, W. N. and Peeters, C. F. W. (2016). Ridge estimation of inverse covariance matrices from
       high-dimensional data. Computational Statistics & Data Analysis 103, 284–303.
    .. [2] Varoquaux, G., Baronnet, F., Kleinschmidt, A., Fillard, P. and Thirion, B. (2010). Detection of brain
       functional-connectivity difference in post-stroke patients using group-level covariance modeling. MICCAI.

    Examples
    --------
    >>> import covtide as ct
    >>> scans = [ct.simulate.series(ct.simulate.design("chain", 8), 60, random_state=seed) for seed in range(6)]
    >>> study = ct.Cohort(ct.ShrinkageCovariance()).fit(scans)
    >>> study.subjects_[0].covariance_.shape, study.transform(scans[:2]).shape
    ((8, 8), (2, 36))
    """

    estimator: CovarianceEstimator | None = None
    _: KW_ONLY
    kind: str = "tangent"
    groups: Any = None
    confounds: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _estimator(self) -> CovarianceEstimator:
        if not isinstance(self.estimator, CovarianceEstimator | None):
            raise TypeError(
                f"estimator takes a covtide covariance estimator, such as GraphicalLasso(); got {self.estimator!r}."
            )
        return BestCovariance() if self.estimator is None else self.estimator

    def _nuisance(self, groups: Any, confounds: Any) -> tuple[Any, Any]:
        return self.groups if groups is None else groups, self.confounds if confounds is None else confounds

    def fit(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Fit the population and every subject.

        Parameters
        ----------
        X : list or dict of tables, array of shape (subjects, n, p), or one table with ``groups``
            Rows are times, and NaN is a missing value. Named variables may come in any order.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : optional
            For one table, the subject of each row, or two columns: the subject and the run. For separate tables, a
            list or dict with the run of each row. Either may be given as names of columns.
        confounds : optional
            Regressed out within each subject: names of columns, or values laid out like X.

        Returns
        -------
        self
            The fitted cohort.

        Raises
        ------
        ValueError
            If there is only one subject, or subjects differ in their variables. The message names them.
        """
        one_of("kind", self.kind, FEATURES)
        estimator, (subjects, named) = self._estimator(), split_subjects(X, *self._nuisance(groups, confounds))
        if len(subjects) < 2:
            raise ValueError("A cohort needs at least 2 subjects. For one, use BestCovariance.")
        tables = tables_of(subjects, estimator._ingest)
        layout, p = tables[0].layout, tables[0].series.shape[1]
        require_rows(_FOOTPRINT, "A cohort with", tables)
        need = 8.0 * p**2 * (_MATRICES * len(tables) + _WORKING_MATRICES)
        require(need, f"A cohort of {len(tables):,} subjects with {p:,} variables", "Use fewer variables.")
        family = family_of(estimator, layout, "estimator")
        jobs = self._jobs(subjects, tables, family)
        pool, options = Pool(run(_prepare, jobs, family, label="Preparing the subjects")), jobs[0][2]
        population = pool.fit(family, options)
        recipe, curve = tune(pool, family, population, options.loss_for(family))
        if (graph := pool.graph(family, population.matrix)) is not None:
            recipe, population = (
                replace(recipe, graph=graph),
                replace(population, matrix=on_graph(population.matrix, graph)),
            )
        jobs = [(*job[:3], prepared) for job, prepared in zip(jobs, pool.subjects, strict=True)]
        fitted = self._estimates(jobs, tables, family, recipe)

        self._store_layout(layout)
        self.population_ = clone(estimator)._adopt(population, layout)
        self.subjects_: Any = {job[0]: each for job, each in zip(jobs, fitted, strict=True)} if named else fitted
        self.settings_ = {"method": recipe.name, "n_subjects": len(fitted), **recipe.settings()}
        self.selection_ = pd.DataFrame(curve)
        self._recipe = recipe
        return self

    def _jobs(self, subjects: list[Subject], tables: list[Table], family: Family) -> list[Job]:
        estimator = clone(self._estimator())
        estimator.cv = "auto"  # splits of the user's would suit the rows of one subject alone
        pairs = zip(subjects, tables, strict=True)
        return [(subject.name, table.series, estimator._options(family, table), None) for subject, table in pairs]

    def _estimates(self, jobs: list[Job], tables: list[Table], family: Family, recipe: Borrowing) -> list[Any]:
        rows = {name: getattr(self._estimator(), name) for name in ("assume_centered", "independent", "group_means")}
        results = zip(run(_fit, jobs, family, recipe, label="Fitting the subjects"), tables, strict=True)
        fitted = [BestCovariance(**rows)._adopt(result, table.layout, table) for result, table in results]
        for each in fitted:
            warn_of_outliers(each._records["outliers"])
        return fitted

    def _adapted(self, subjects: list[Subject]) -> list[Any]:
        check_is_fitted(self)
        estimator = self._estimator()
        tables, family = tables_of(subjects, estimator._ingest, self.layout_), estimator._family(self.layout_)
        return self._estimates(self._jobs(subjects, tables, family), tables, family, self._recipe)

    def adapt(self, X: Any, groups: Any = None, confounds: Any = None) -> BestCovariance:
        """Return the estimate for a new subject, under the cohort's settings. The cohort does not change.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The subject's rows.
        groups : array-like of shape (n,), or the name of a column, optional
            Marks separate runs.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first.

        Returns
        -------
        BestCovariance
            A fitted estimate, like those in ``subjects_``.
        """
        return self._adapted([Subject("X", X, *self._nuisance(groups, confounds))])[0]

    def transform(self, X: Any, kind: str | None = None, groups: Any = None, confounds: Any = None) -> Any:
        """Return a row of features for each subject, from `adapt`. No subject's row depends on another one in X.

        Parameters
        ----------
        X : list or dict of tables, array of shape (subjects, n, p), or one table with ``groups``
            The subjects.
        kind : str, optional
            In place of the cohort's own ``kind``. Under ``set_output``, change the cohort's own instead.
        groups, confounds : optional
            As for `fit`.

        Returns
        -------
        ndarray, or DataFrame for subjects with names
            The upper triangle of each matrix, row by row, without a diagonal of ones. Tangent features off the
            diagonal are multiplied by √2, so that a row's length is the affine-invariant distance to the population.
        """
        kind = self.kind if kind is None else kind
        one_of("kind", kind, FEATURES)
        subjects, named = split_subjects(X, *self._nuisance(groups, confounds))
        fitted = self._adapted(subjects)
        return self._features(
            {one.name: each for one, each in zip(subjects, fitted, strict=True)} if named else fitted, kind
        )

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Any:
        """Fit the cohort, and return the features of its own subjects without fitting them again.

        Parameters
        ----------
        X : list or dict of tables, array of shape (subjects, n, p), or one table with ``groups``
            The subjects.
        y, groups, confounds : optional
            As for `fit`.

        Returns
        -------
        ndarray or DataFrame
            As from `transform`.
        """
        return self._features(self.fit(X, y, groups, confounds).subjects_, self.kind)

    def _pairs(self, kind: str) -> tuple[Array, ...]:
        return np.triu_indices(len(self.layout_.kept), int(kind not in _WITH_DIAGONAL))

    def _features(self, subjects: Any, kind: str) -> Any:
        kept, pairs = np.ix_(self.layout_.kept, self.layout_.kept), self._pairs(kind)
        if kind == "tangent":
            whitener = _of_eigenvalues(self.population_._of_kind("correlation")[kept], lambda values: values**-0.5)

        def features(fitted: BestCovariance) -> Array:
            if kind != "tangent":
                return fitted._of_kind(kind)[kept][pairs]
            tangent = _of_eigenvalues(whitener @ fitted._of_kind("correlation")[kept] @ whitener, np.log)
            return tangent[pairs] * np.where(pairs[0] == pairs[1], 1, np.sqrt(2))

        if not isinstance(subjects, dict):
            return np.array([features(each) for each in subjects])
        index = pd.Index(list(subjects), name="subject", tupleize_cols=False)
        return pd.DataFrame(np.array([features(each) for each in subjects.values()]), index, self._names(kind))

    def _names(self, kind: str) -> Array:
        names = [str(name) for name in self.layout_.names(self.layout_.kept)]
        return np.array([f"{names[j]} ~ {names[k]}" for j, k in zip(*self._pairs(kind), strict=True)], dtype=object)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each feature.

        Parameters
        ----------
        input_features : None
            Ignored; present for scikit-learn's interface.

        Returns
        -------
        ndarray of str
            The two variables of each, as in ``"a ~ b"``.
        """
        check_is_fitted(self)
        return self._names(self.kind)


def _of_eigenvalues(matrix: Array, function: Any) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T


def _prepare(job: Job, family: Family) -> Prepared:
    name, series, options, prepared = job
    with naming(name):
        return prepared or options.prepare_for(family, series)


def _fit(job: Job, family: Family, recipe: Borrowing) -> Fit:
    prepared = _prepare(job, family)
    with naming(job[0]):
        if recipe.lacks_own:
            own = tuned_alone(prepared, family, job[2].loss_for(family))
            recipe = replace(recipe, own=own, own_rows=prepared.moments.n_rows)
        result = fit(recipe, job[1], job[2], prepared)
    return replace(result, settings=result.settings | {"selection": "cohort"})
