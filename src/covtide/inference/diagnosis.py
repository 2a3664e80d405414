"""Autocorrelation, tails, trends, seasons and outliers of a table, with advice on each."""

from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from covtide.data.naming import first_few
from covtide.data.table import Table, ingest
from covtide.inference import decay
from covtide.moments.columns import MOST_SAMPLED, sample
from covtide.moments.footprint import Footprint, require_if_tall
from covtide.preprocess.dependence import autocorrelation
from covtide.preprocess.nonstationarity import FEWEST_ROWS, Nonstationarity, flag_columns, shared_trend
from covtide.preprocess.outliers import find_outliers
from covtide.preprocess.preparation import prepare
from covtide.theory.regime import Regime

_MOST_CELLS = 2**20  # examined, which bounds the time whatever the width of the table
_NEARLY_INDEPENDENT, _HEAVY_TAIL_INDEX = 1.1, 8  # for the advice; below 8, a sample kurtosis has no variance
_REGIMES = {
    "weak": "weak dependence, with the error rates of independent rows",
    "boundary": "on the boundary between weak and strong dependence",
    "strong": "strong dependence, with error rates that may be slower than those of independent rows",
    "outside": "outside the theory, which needs short memory and more than four moments",
    "unknown": "unknown, as there are too few rows",
}


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Rough measures of a table, as returned by :func:`~covtide.diagnose`.

    ``gist`` says what matters in a few sentences, and ``print`` shows everything.

    Attributes
    ----------
    n_rows : int
        The number of rows.
    n_variables : int
        The number of variables.
    excluded : list
        The names of the constant or empty variables.
    n_examined : int
        The variables on which everything below was measured: all the others, or a fixed sample of a large table.
    independent : bool
        Whether the rows were declared exchangeable, so that nothing about time was measured.
    missing : float
        The share of values that are missing.
    autocorrelation : float
        The autocorrelation at lag 1, pooled over the variables.
    memory : float
        The variance inflation of a sample covariance, 1 + 2Σρₖ²: the rows that are worth one independent row.
    effective_sample_size : float
        The number of independent, complete rows that the table is worth.
    filtered_rows : int or None
        The number of independent rows that remain, if band-passing or regression has made the rows dependent.
    alpha : float
        Dependence falls as lag^(−alpha). Infinite for geometric decay or none, and at most 0 for long memory.
    tail_index : float
        Moments exist below this order, as for a Student t with that many degrees of freedom. Infinite for light tails.
    regime : str
        "weak", "boundary" or "strong" (see ``covtide.theory.Regime``), "outside" the theory, or "unknown".
    wandering : list
        The names of the variables that look like random walks.
    trending : list
        The names of the variables that have a linear trend.
    seasonal : list
        The names of the variables that share a cycle.
    period : float or None
        The length of that cycle in rows.
    wild_cells : DataFrame
        The outliers: the ``row``, ``time``, ``variable`` and ``value`` of each value far beyond its column's tails.
    shared_trend : bool
        Whether the trend is one that most variables share, though each may be too noisy to show it. ``trending`` then
        names all that move with it.

    See Also
    --------
    covtide.diagnose : Computes these measures.

    Examples
    --------
    >>> import covtide as ct
    >>> found = ct.diagnose(ct.simulate.series(ct.simulate.ar1(5, 0.5), 500, random_state=0))
    >>> found.gist
    'The 500 rows are nearly uncorrelated in time.'
    """

    n_rows: int
    n_variables: int
    excluded: list[Any]
    n_examined: int
    independent: bool
    missing: float
    autocorrelation: float
    memory: float
    effective_sample_size: float
    filtered_rows: int | None
    alpha: float
    tail_index: float
    regime: str
    wandering: list[Any]
    trending: list[Any]
    seasonal: list[Any]
    period: float | None
    wild_cells: pd.DataFrame = field(repr=False)
    shared_trend: bool = False

    @property
    def gist(self) -> str:
        """A few sentences that say what to do about each finding."""
        if self.regime == "unknown":
            return f"{self.n_rows} rows are too few to judge dependence, tails, trends or seasons: plot them."
        if self.independent:
            sentences = [f"The {self.n_rows:,} rows are taken as independent."]
        elif self.filtered_rows is not None:
            sentences = [
                f"The {self.n_rows:,} rows were filtered, or cleared of confounds, and {self.filtered_rows:,} "
                "independent ones remain. Fits allow for that."
            ]
        elif self.memory < _NEARLY_INDEPENDENT:
            sentences = [f"The {self.n_rows:,} rows are nearly uncorrelated in time."]
        else:
            sentences = [
                f"The {self.n_rows:,} rows are worth about {self.effective_sample_size:,.0f} independent ones "
                f"(lag-1 autocorrelation {self.autocorrelation:.2f}), which fits and tests allow for."
            ]
        sentences += self._findings.sentences() + self._minor_findings()
        if self.tail_index < _HEAVY_TAIL_INDEX:
            sentences.append(
                f"The tails are heavy (index about {self.tail_index:.1f}), which default fits allow for; "
                "for a graph that large values cannot sway, try the normal-scores transform."
            )
        if count := len(self.wild_cells):
            cells = "1 cell is an outlier" if count == 1 else f"{count:,} cells are outliers"
            where = self._findings.some(self.wild_cells["variable"].unique().tolist())
            sentences.append(
                f"{cells}, in {where}. Default fits set outliers aside; to keep real ones, set robust=False."
            )
        if self.alpha <= 0 and 2 * len(self.wandering) < self.n_examined:
            sentences.append(
                "The dependence dies away very slowly (long memory), so the estimate depends on the period covered: "
                "try the detrend or diff transform, or mark shifts of level with groups."
            )
        if self.regime in ("boundary", "strong"):
            sentences.append(
                "The dependence is strong, so errors may fall more slowly than with independent rows: "
                "leave the settings to cross-validation, not to a formula."
            )
        return " ".join(sentences)

    def _minor_findings(self) -> list[str]:
        """Give advice on trends, cycles and random walks that affect too few variables for a warning."""
        said = " ".join(self._findings.sentences())
        symptoms = [
            (self.wandering, "a random walk", "diff"),
            ([] if self.like_prices else self.trending, "a trend", "detrend"),
            (self.seasonal, f"a cycle of about {self.period or 0:.3g} rows", "anomalies"),
        ]
        return [
            f"There is {symptom} in {self._findings.some(names)}: try the {remedy} transform there."
            for names, symptom, remedy in symptoms
            if names and remedy not in said
        ]

    @property
    def _findings(self) -> Nonstationarity:
        sampled = self.n_examined < self.n_variables - len(self.excluded)
        flagged = self.wandering, self.trending, self.seasonal
        return Nonstationarity(*flagged, self.period, self.n_examined, sampled, self.shared_trend)

    @property
    def like_prices(self) -> bool:
        """Whether the table as a whole looks like prices or random walks."""
        return self._findings.like_prices(self.autocorrelation, self.n_rows)

    def __str__(self) -> str:
        slow_decay = "long memory" if self.alpha <= 0 else f"polynomial, alpha about {self.alpha:.2g}"
        lines = {
            "size": f"{self.n_rows:,} rows, {self.n_variables:,} variables ({self.n_examined:,} examined)",
            "constant or empty": listed(self.excluded),
            "missing values": f"{self.missing:.1%} of cells",
            "lag-1 autocorrelation": f"{self.autocorrelation:.2f}",
            "effective sample size": f"{self.effective_sample_size:,.0f}",
            "filtered rows": "no sign" if self.filtered_rows is None else f"{self.filtered_rows:,} remain",
            "decay of dependence": "geometric, or none" if self.alpha == np.inf else slow_decay,
            "tail index": "no sign of heavy tails" if self.tail_index == np.inf else f"about {self.tail_index:.1f}",
            "likely regime": _REGIMES[self.regime],
            "like random walks": listed(self.wandering),
            "trends": listed(self.trending) + " (shared)" * self.shared_trend,
            "season": f"{self.period:.3g} rows, in {listed(self.seasonal)}" if self.seasonal else "none found",
            "outliers": f"{len(self.wild_cells):,}",
        }
        return "\n".join(f"{name:<23}{text}" for name, text in lines.items()) + f"\n\n{fill(self.gist, 100)}"


def listed(names: Any, most: int = 3) -> str:
    """Return the first few names, and a count of the rest."""
    return first_few(names, most) if len(names) else "none found"


def diagnose(
    X: Any, groups: Any = None, *, confounds: Any = None, group_means: bool = True, independent: bool = False
) -> Diagnosis:
    """Measure the autocorrelation, tails, trends, seasons and outliers of a table.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are times, and NaN is a missing value. At most 600 columns are examined, and fewer if they are very long.
    groups : array of shape (n,), optional
        Marks separate runs, across which rows are not neighbours.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.
    independent : bool, default=False
        True says that the order of the rows means nothing, so only tails and outliers are looked for.

    Returns
    -------
    Diagnosis
        The measures. Its ``gist`` says what to do about them, and ``print`` shows them all.

    See Also
    --------
    covtide.theory.Regime : The error rates that a tail index and a decay of dependence allow.
    edge_test : Tests of single pairs, which allow for dependence and heavy tails.

    Notes
    -----
    The tail index is Hill's estimator [1]_ on the residuals of a lag-1 autoregression, calibrated on Student's t. The
    regimes are those of [2]_. Polynomial decay takes thousands of rows to tell from geometric decay, so a short
    series is usually called weakly dependent.

    References
    ----------
    .. [1] Hill, B. M. (1975). A simple general approach to inference about the tail of a distribution. Annals of
       Statistics 3, 1163–1174.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.ar1(20, 0.5), 1000, phi=0.8, df=5, random_state=0)
    >>> found = ct.diagnose(rows)
    >>> round(found.autocorrelation, 1), round(found.tail_index), found.regime
    (0.8, 5, 'weak')
    """
    return diagnosis_of(
        ingest(X, None, groups, confounds, independent=independent, group_means=group_means, robust="auto")
    )


def _examined(shape: tuple[int, ...]) -> int:
    """Return the most columns that are diagnosed."""
    return int(np.clip(_MOST_CELLS // shape[0], 4, MOST_SAMPLED))


def require_room_to_diagnose(shape: tuple[int, ...]) -> None:
    """Refuse a tall table whose diagnosis cannot fit in memory."""
    require_if_tall(Footprint(vectors=20 + 6 * min(_examined(shape), shape[1])).size(shape), "Diagnosing", shape)


def diagnosis_of(table: Table) -> Diagnosis:
    """Diagnose input that has been checked already."""
    (n, p), independent = table.series.shape, table.series.independent
    columns = sample((n, p), most=_examined((n, p)))
    names = table.layout.names(table.layout.kept[columns]).to_flat_index()
    require_room_to_diagnose((n, p))
    series = table.series.of_columns(columns)
    outliers = find_outliers(series).outside(series.event_columns)
    prepared = prepare(replace(series, values=outliers.removed_from(series.values)), False, False, reduce=True)
    series, outliers = prepared.source, replace(outliers, columns=np.arange(p)[columns][outliers.columns])
    scores = series.sampled_scores()
    counts = np.isfinite(scores).sum(axis=0)

    timed = not independent and n >= FEWEST_ROWS and np.bincount(series.runs).max() > 1
    found, alpha = flag_columns(scores, series.runs, bool(timed)), np.inf
    if found.wandering.mean() >= 0.5:
        alpha = 0.0
    elif timed and series.variance_inflation > 1 and np.nanstd(found.irregular) > 1e-6:
        alpha = decay.memory_exponent(autocorrelation(found.irregular, series.runs).values)
    tail_index = decay.tail_index(found.residuals)
    following = np.zeros(len(names), dtype=bool)
    if timed and np.mean(found.wandering | found.trending) < 0.5:
        following = shared_trend(found.irregular + found.lines, series.runs) & ~found.wandering
    cells = table.outliers(outliers) or table.cells(outliers.rows, outliers.columns, outliers.values)

    return Diagnosis(
        n_rows=n,
        n_variables=table.layout.size,
        excluded=table.layout.excluded(),
        n_examined=len(names),
        independent=bool(independent),
        missing=float(1 - counts.mean() / n),
        autocorrelation=float(found.phi.mean()),
        memory=series.variance_inflation,
        effective_sample_size=prepared.n_effective,
        filtered_rows=prepared.settings.get("filtered_rows"),
        alpha=alpha,
        tail_index=tail_index,
        regime=_regime(n, tail_index, alpha),
        wandering=names[found.wandering].tolist(),
        trending=names[found.trending | following].tolist(),
        seasonal=names[found.seasonal].tolist(),
        period=found.period,
        shared_trend=bool(following.any()),
        wild_cells=pd.DataFrame(cells),
    )


def _regime(n: int, tail_index: float, alpha: float) -> str:
    if n < FEWEST_ROWS:
        return "unknown"
    if tail_index <= 4 or alpha <= 0:
        return "outside"
    return Regime(n, min(tail_index, 100) / 2, alpha).name
