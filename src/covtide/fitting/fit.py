"""A whole fit: prepare the rows, choose the settings, estimate."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.compute.settings import current
from covtide.families.base import Estimate, Family, Restores
from covtide.families.factor import Factor
from covtide.families.restoration import restored
from covtide.fitting.choice import Choice, Observer, Splitting, validated
from covtide.fitting.histories import with_short_histories
from covtide.matrices.base import Matrix
from covtide.moments.base import Moments
from covtide.moments.columns import LEAST_SAMPLED, blocks
from covtide.moments.footprint import Footprint, holding, require_if_tall
from covtide.moments.series import Series
from covtide.preprocess.outliers import Outliers
from covtide.preprocess.preparation import Prepared, Switch, prepare
from covtide.selection.folds import FEWEST_ROWS
from covtide.selection.losses import LOSSES, Loss, is_general
from covtide.solvers.errors import ConvergenceError

# What a fit holds for each row of a tall table, as measured by `benchmarks.bench_tall`.
_ROW_COPIES = 2  # without outliers, and prepared
_SCORE_COPIES = 3  # of the sampled columns, while the preparation is chosen
_VECTORS, _FIXED_VECTORS = 28, 12  # single numbers: weights, runs, and the row numbers of the folds
_BLOCK_COPIES = 5  # of one block of columns, while outliers are sought
_FOLDS_AT_ONCE = 6  # each may copy its rows
_GAP_COPIES, _FIXED_GAP_COPIES = 20, 4  # more with missing values, whose rows each fold keeps
_MATRICES = 200  # p × p, of a search's folds and candidates; with many variables it has fewer of both


@dataclass(frozen=True)
class Options:
    """How to fit, whatever the family."""

    prewhiten: Switch = "auto"
    robust: Switch = "auto"
    cv: Splitting = "auto"
    loss: str | Loss = "auto"
    common_units: bool = False  # the variables are cells of one field
    confounds: Array | None = None  # an orthonormal basis of those that were regressed out
    observer: Observer | None = None

    def prepare_for(self, family: Family, series: Series) -> Prepared:
        reduce = not family.fixed_by_user and isinstance(self.cv, str | int)  # no split of the user's names a row
        entrywise = family.policy.loss == "frobenius"
        keep_mode = family.restores in (Restores.VARIANCES, Restores.GRAPH)
        testing = family.restores == Restores.GRAPH or family.policy.from_empty_graph  # bias would make false edges
        return prepare(
            series,
            self.prewhiten,
            self.robust,
            entrywise=entrywise,
            keep_mode=keep_mode,
            reduce=reduce,
            confounds=self.confounds,
            testing=testing,
        )

    def bytes_for_confounds(self, series: Series) -> int:
        """Return the bytes of their basis, and of the uncorrelated residuals that may stand for the rows."""
        return 0 if self.confounds is None else self.confounds.nbytes + 8 * series.shape[0] * series.shape[1]

    def loss_for(self, family: Family) -> Loss:
        if not isinstance(self.loss, str):
            return self.loss
        suited = "l1" if self.cv == "random-split" else family.policy.loss
        return LOSSES[suited if self.loss == "auto" else self.loss]


@dataclass(frozen=True, eq=False)
class Fit:
    """The result, without labels. `family` has every setting that was chosen."""

    matrix: Matrix
    location: Array
    family: Family
    n_effective: float
    settings: dict[str, Any]
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    outliers: Outliers | None = None
    rank: int | None = None
    factor_model: Matrix | None = None  # the factors and their residual, if restoring the variances changed `matrix`


def require_memory(family: Family, n_rows: int, size: int) -> None:
    """Refuse a job that cannot fit in memory, saying what would."""
    if (need := family.bytes_needed(n_rows, size)) > budget():
        most = bisect_right(range(size), False, key=lambda fewer: family.bytes_needed(n_rows, fewer) > budget()) - 1
        fits = f"It fits up to about {most:,}. " if most > 0 else ""
        require(need, f"The {family.name} method on {size:,} variables", fits + family.advice())


def bytes_for_rows(family: Family, n_rows: int, size: int, gappy: bool = False) -> float:
    """Return the bytes of the working copies of a tall table."""
    sampled, block = min(size, LEAST_SAMPLED), blocks((n_rows, size))[0].stop
    is_dense = family.bytes_needed(n_rows, size) >= 8 * size**2
    if family.is_fixed:
        held = size if is_dense else sampled  # other methods read it by blocks
        return 8 * n_rows * (_ROW_COPIES * max(sampled, block) + gappy * _FIXED_GAP_COPIES * held + _FIXED_VECTORS)
    by_tiles = not is_dense and family.policy.loss == "frobenius"  # a likelihood reads whole rows
    held = min(size, cutoffs.MOST_CUBIC_PER_FOLD) if by_tiles else size
    passing = max(_SCORE_COPIES * sampled, _BLOCK_COPIES * block, min(current().threads, _FOLDS_AT_ONCE) * held)
    rows = Footprint(copies=_ROW_COPIES, vectors=passing + _VECTORS, gap_copies=_GAP_COPIES)
    return rows.size((n_rows, held), gappy) + _MATRICES * 8 * min(size, cutoffs.MOST_CUBIC_PER_TRIAL) ** 2


def require_rows(family: Family, n_rows: int, size: int, gappy: bool = False) -> None:
    """Refuse a tall table whose working copies cannot fit in memory."""
    require_if_tall(bytes_for_rows(family, n_rows, size, gappy), "Fitting", (n_rows, size))


def fit(family: Family, series: Series, options: Options, prepared: Prepared | None = None) -> Fit:
    """Estimate the covariance of a series, choosing whatever the family leaves open. It may be `prepared` already."""
    n, p = series.shape
    require_memory(family, n, p)
    with holding(options.bytes_for_confounds(series)):
        require_rows(family, n, p, series.gappy)
    prepared = prepared or options.prepare_for(family, series)
    whole, loss = prepared.moments, options.loss_for(family)
    uses_em = prepared.raw.gappy and family.uses_em(p)
    if uses_em or not family.fixed_by_user:
        whole = with_short_histories(whole, prepared.series.centered)
    if family.is_fixed or p == 1 or whole.n_rows < FEWEST_ROWS:
        choice = Choice(family.by_formula(whole), {"selection": "given" if family.is_fixed else "formula"})
    else:
        choice = validated(family, prepared, whole, options.cv, loss, uses_em, options.observer)
        require_memory(choice.family, n, p)
    try:
        whole, estimate = choice.estimate(prepared, whole, uses_em)
    except ConvergenceError:
        if family.is_fixed:
            raise
        choice = choice.rough()  # the user did not ask for this setting, so it must not make the fit fail
        whole, estimate = choice.estimate(prepared, whole, uses_em)
    model = estimate.matrix
    if not family.fixed_by_user:
        estimate = restored(choice.family, estimate, whole, prepared.bias, is_general(loss), options.common_units)
        if series.n_regressors:
            estimate = replace(estimate, matrix=estimate.matrix.scaled(np.full(p, series.residual_scale)))
    settings = choice.settings | ({"gaps": "em" if uses_em else "pairwise"} if prepared.raw.gappy else {})
    result = as_fit(choice.family, estimate, prepared, whole, settings)
    return replace(
        result, curve=choice.curve, ranking=choice.ranking, factor_model=factor_model(family, model, result.matrix)
    )


def factor_model(family: Family, before: Matrix, after: Matrix) -> Matrix | None:
    """Return a factor family's estimate from `before` it was restored, if that changed it. It keeps the two parts."""
    return before if isinstance(family, Factor) and before is not after else None


def as_fit(family: Family, estimate: Estimate, prepared: Prepared, whole: Moments, settings: dict[str, Any]) -> Fit:
    """Record the estimate that a family made from the moments `whole`, with any further `settings`."""
    unmixed = prepared.series is prepared.source or settings.get("gaps") == "em"
    location = whole.location if unmixed else prepared.location
    settings = {"method": family.name, **family.settings(), **estimate.details, **prepared.settings, **settings}
    result = Fit(estimate.matrix, location, family, prepared.n_effective, settings)
    return replace(result, outliers=prepared.outliers, rank=prepared.rank)
