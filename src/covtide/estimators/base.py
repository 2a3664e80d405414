"""The base of every estimator: validate, call the maths, store."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
from sklearn.base import BaseEstimator

from covtide.compute import blas
from covtide.data.complex_rows import ingest_complex, is_complex
from covtide.data.inactive import inactive_in
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.screening import warn_if_nonstationary, warn_of_outliers
from covtide.data.table import Table, ingest, without_empty_rows
from covtide.estimators.means import MeanResults
from covtide.estimators.parameters import one_of, splits, switch
from covtide.estimators.results import CovarianceResults, GraphResults
from covtide.families.base import Family
from covtide.fitting.choice import Observer
from covtide.fitting.embedding import fit_complex
from covtide.fitting.fit import Fit, Options, fit, require_memory, require_rows
from covtide.moments.footprint import Footprint, holding
from covtide.moments.series import Series
from covtide.preprocess.rank import null_space
from covtide.selection.losses import LOSSES


class SeriesEstimator(MeanResults, BaseEstimator):
    """Anything that is fitted to rows in time. The class attributes stand in for parameters that a subclass lacks."""

    assume_centered: bool = False
    independent: bool = False
    _footprint: ClassVar[Footprint | None] = None  # None where the need depends on the settings, and `fit` counts it

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _table(
        self, X: Any, sample_weight: Any = None, groups: Any = None, confounds: Any = None, **flags: bool
    ) -> Table:
        flags = {"independent": self.independent, "assume_centered": self.assume_centered} | flags
        groups = groups_of(X, groups)
        flags["group_means"] = flags.get("group_means", True) and groups is not None and self._separates_groups()
        table = ingest(X, sample_weight, groups, confounds, admit=self._admit, robust=self._robust, **flags)
        with holding(table.bytes_held):
            self._require_rows(table.series)
        return table

    def _require_rows(self, *parts: Series) -> None:
        """Refuse a tall table whose working copies cannot fit in memory."""
        if self._footprint is not None:
            self._footprint.require(f"Fitting {type(self).__name__} to", *parts)

    def _ingest(self, X: Any, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Table:
        """Return the table of what a user passed, with a warning if its rows are not stationary."""
        return warn_if_nonstationary(self._table(X, sample_weight, groups, confounds))

    def _admit(self, layout: Layout, n_rows: int) -> None:
        """Refuse a large job from its shape alone, before any of it is read."""

    def _robust(self, table: Table) -> bool | str:
        """Return whether a fit to this table replaces outliers."""
        return False

    def _store_layout(self, layout: Layout) -> None:
        """Forget any earlier fit, and record the variables of this one."""
        for name in [name for name in vars(self) if name.endswith("_") or name == "_dense"]:
            delattr(self, name)
        self.layout_ = layout
        self.n_features_in_ = layout.size
        if layout.columns is not None and layout.columns.inferred_type == "string":
            self.feature_names_in_ = layout.columns.to_numpy(dtype=object)
        self.excluded_ = layout.excluded()

    def _store_table(self, table: Table) -> None:
        """Forget any earlier fit, and record the variables of this one and what was taken out of them."""
        self._store_layout(table.layout)
        self._store_means(table.means, table.source)


@dataclass(kw_only=True, repr=False, eq=False)
class FamilyEstimator(GraphResults, SeriesEstimator):
    """A subclass adds its own parameters and says which family they describe; everything else is here.

    One that takes only some of these shared parameters writes its own constructor.
    """

    standardize: bool = True
    assume_centered: bool = False
    independent: bool = False
    group_means: bool = True
    prewhiten: bool | str = "auto"
    robust: bool | str = "auto"
    cv: Any = "auto"
    loss: Any = "auto"

    def _family(self, layout: Layout) -> Family:
        """Check the parameters, and return the family that they describe for the kept variables."""
        raise NotImplementedError

    def _admit(self, layout: Layout, n_rows: int) -> None:
        # A parameter may suit only the variables that are kept, which are not known yet; if it is wrong, fit says so.
        with suppress(ValueError):
            require_memory(family := self._family(layout), n_rows, len(layout.kept))
            require_rows(family, n_rows, len(layout.kept))

    def _robust(self, table: Table) -> bool | str:
        return switch("robust", self.robust, automatic=not self._family(table.layout).fixed_by_user)

    def _options(self, family: Family, table: Table) -> Options:
        """Check the shared parameters. A given main setting turns the automatic steps off."""
        return Options(
            prewhiten=switch("prewhiten", self.prewhiten, automatic=not family.fixed_by_user),
            robust=switch("robust", self.robust, automatic=not family.fixed_by_user),
            cv=splits(self.cv, table),
            loss=self.loss if callable(self.loss) else one_of("loss", self.loss, ("auto", *LOSSES)),
            common_units=table is not None and table.layout.grid is not None and len(table.layout.grid.dims) > 1,
            confounds=table.confound_basis() if table else None,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Fit the estimator to the rows of X.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Rows are times, and NaN is a missing value. The sample, shrinkage, factor, taper, graphical lasso and best
            estimators also take complex rows, and estimate E[z zᴴ].
        y : None
            Ignored; present for scikit-learn's interface.
        sample_weight : array-like of shape (n,), optional
            The weight of each row. It scales the row, and never repeats it in time.
        groups : array-like of shape (n,), optional
            Marks separate runs, across which rows are not neighbours. Each has its own mean, unless ``group_means`` is
            False or ``assume_centered`` is True.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first. A row in which one is missing is left out.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        OutlierWarning
            If outliers were replaced.
        NonstationaryWarning
            If the columns look like prices, or have a trend or a seasonal cycle.

        Notes
        -----
        Labelled weights, groups and confounds are matched to the rows of X by label.
        """
        if is_complex(X):
            self._fit_complex(X, sample_weight, groups, confounds)
        else:
            self._fit_table(self._ingest(X, sample_weight, groups, confounds))
        warn_of_outliers(self._records["outliers"])
        return self

    def _fit_complex(self, X: Any, sample_weight: Any, groups: Any, confounds: Any) -> None:
        def robust(layout: Layout) -> bool | str:
            return switch("robust", self.robust, automatic=not self._family(layout).fixed_by_user)

        def tabulate(rows: Any, confounds: Any) -> Table:
            flags: dict[str, Any] = {"independent": self.independent, "assume_centered": self.assume_centered}
            own_means = groups is not None and self._separates_groups()
            return ingest(
                rows,
                sample_weight,
                groups,
                confounds,
                group_means=own_means,
                robust=switch("robust", self.robust),
                **flags,
            )

        given = ingest_complex(X, confounds, tabulate, robust)
        family, layout, table = self._family(given.layout), given.layout, given.table
        matrix, result = fit_complex(family, given.rows, table.series, self._options(family, table))
        self._adopt(replace(result, location=given.location[layout.kept]), layout)
        self._store_means(given.means, table.source)
        self.matrix_, self._records["outliers"] = matrix, given.outliers  # type: ignore[assignment]
        if len(given.outliers):
            self.settings_ |= {"robust": True}

    def _fit_table(self, table: Table, observer: Observer | None = None) -> Self:
        """Fit input that `covtide.data.table.ingest` has checked already."""
        family, given, table = self._family(table.layout), table, without_empty_rows(table)
        options = replace(self._options(family, table), observer=observer)
        held = table.bytes_held + (given is not table) * given.bytes_held
        with blas.capped_if_small(*table.series.shape), holding(held):
            return self._adopt(fit(family, table.series, options), table.layout, table)

    def _adopt(self, result: Fit, layout: Layout, table: Table | None = None) -> Self:
        """Store a result as the fitted attributes. `table` names the rows of its outliers, and has its means."""
        self._store_layout(layout)
        if table is not None:
            self._store_means(table.means, table.source)
        self.matrix_ = result.matrix
        self._null_space = None if table is None else null_space(table.series, result.rank)
        self._inactive = None if table is None else inactive_in(table)
        self.location_ = layout.expand(result.location.copy())
        self.location_[layout.constant] = 0 if self.assume_centered else layout.levels
        self.effective_sample_size_ = result.n_effective
        self.settings_ = result.settings
        if result.rank is not None:
            self.rank_ = result.rank
        for name in {result.family.setting, *result.family.reported} & result.settings.keys():
            setattr(self, f"{name}_", result.settings[name])
        outliers = [] if table is None else table.outliers(result.outliers)
        if len(outliers):
            self.settings_ = self.settings_ | {"robust": True}
        self._records = {"selection": result.curve, "ranking": result.ranking, "outliers": outliers}
        return self

    def _frame(self, name: str, columns: list[str]) -> pd.DataFrame:
        self._any_matrix()
        records = self._records[name]
        return pd.DataFrame(records) if len(records) else pd.DataFrame(columns=columns)

    @property
    def selection_(self) -> pd.DataFrame:
        """The cross-validation curve: each setting that was tried, with its held-out `loss`."""
        return self._frame("selection", ["family", "loss", "note"])

    @property
    def outliers_(self) -> pd.DataFrame:
        """The outliers that a robust fit replaced: `row` (position in X), `time`, `variable` and `value`."""
        return self._frame("outliers", ["row", "time", "variable", "value"])


class CovarianceEstimator(CovarianceResults, FamilyEstimator):
    """An estimator of a whole covariance matrix, and not of a graph alone."""


def family_of(estimator: Any, layout: Layout, parameter: str) -> Family:
    """Return the family of an estimator that was passed to another as `parameter`."""
    if not isinstance(estimator, CovarianceEstimator):
        raise TypeError(
            f"{parameter} takes a covtide covariance estimator, such as GraphicalLasso(); got {estimator!r}."
        )
    return estimator._family(layout)
