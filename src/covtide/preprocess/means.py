"""Taking the mean of each group of rows, and any confounds, out of every column by weighted least squares."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.moments.columns import Columns, Index, blocks, derive, read
from covtide.moments.series import Series

_EXPLAINED = 1e-9  # a column with this little of its spread left is the rounding error of the regression
_FLAT = 1e-13  # a spread this small beside the size of the values is the rounding error of their mean
_COLLINEAR = 1e-9  # the smallest singular value, beside the largest, of confounds that count as distinct
_TIED = 0.2  # of neighbouring rows; the least that are equal if three rows in five take one value
_GROWTH = 1.1  # a causal regression is fitted anew whenever the rows have grown by this factor
_MOST_LEVERAGE = 1.0  # beyond this, the error of a causal prediction exceeds the residual that it is to reveal


@dataclass(frozen=True, eq=False)
class Means:
    """A row is about `groups[its group] + (its confounds − origin) @ coefficients`.

    `groups` is NaN where a group never has a column. `overall` is the mean of all rows, and `origin` that of the
    confounds.
    """

    overall: Array
    groups: Array
    coefficients: Array
    origin: Array

    def of_columns(self, columns: Index) -> "Means":
        return Means(self.overall[columns], self.groups[:, columns], self.coefficients[:, columns], self.origin)

    @classmethod
    def side_by_side(cls, parts: list["Means"]) -> "Means":
        arrays = (np.hstack([getattr(part, name) for part in parts]) for name in ("overall", "groups", "coefficients"))
        return cls(*arrays, parts[0].origin)  # type: ignore[call-arg]


@dataclass(frozen=True, eq=False)
class Design:
    """The regressors: a mean for each of the `groups`, unless `centered`, and the n × c `confounds`.

    `groups` numbers the rows that share a mean, from 0.
    """

    groups: Array
    confounds: Array
    weights: Array
    centered: bool = False

    @property
    def is_trivial(self) -> bool:
        """Whether there is nothing to remove but the one overall mean."""
        return not self.confounds.shape[1] and (self.centered or not self.groups.any())

    def of_rows(self, rows: Index) -> "Design":
        return Design(self.groups[rows], self.confounds[rows], self.weights[rows], self.centered)

    def group_means(self, values: Array) -> Array:
        """Return the mean of the observed cells of each group, and NaN where it has none."""
        n = len(self.groups)
        if self.centered:
            return np.zeros((self.groups.max() + 1, values.shape[1]))
        members = sparse.csr_array((self.weights, (self.groups, np.arange(n))))
        sums, totals = members @ values, np.bincount(self.groups, self.weights)[:, None]
        if np.isnan(sums).any():
            gaps = np.isnan(values)
            sums, totals = members @ np.where(gaps, 0, values), members @ ~gaps
        with np.errstate(invalid="ignore"):
            return sums / totals

    def _pooled_mean(self, values: Array) -> Array:
        if not self.centered and not np.isnan(mean := self.weights @ values / self.weights.sum()).any():
            return mean
        return replace(self, groups=np.zeros_like(self.groups)).group_means(values)[0]

    def _factored(self) -> tuple[Array, Array]:
        """Return an orthonormal basis of the weighted confounds within groups, and the map from it to coefficients."""
        roots = np.sqrt(self.weights)[:, None]
        within = (self.confounds - self.group_means(self.confounds)[self.groups]) * roots
        sizes = np.linalg.norm(within, axis=0)
        sizes = np.where(sizes > _FLAT * np.linalg.norm(self.confounds * roots, axis=0), sizes, np.inf)
        left, values, right = np.linalg.svd(within / sizes, full_matrices=False)
        used = values > _COLLINEAR * values.max(initial=0)
        return left[:, used], right[used].T / values[used] / sizes[:, None]

    def basis(self) -> Array:
        """Return orthonormal columns that span what the confounds add to the means of the groups."""
        return self._factored()[0]

    def n_regressors(self) -> int:
        """Return the degrees of freedom that are removed, beyond one overall mean."""
        means = 0 if self.centered else len(np.unique(self.groups)) - 1
        return means + (self.confounds.size and self.basis().shape[1])

    def _slopes(self, values: Array) -> Array:
        basis, to_coefficients = self._factored()
        within = values - self.group_means(values)[self.groups]
        return to_coefficients @ ((basis.T * np.sqrt(self.weights)) @ within)

    def fit(self, values: Array) -> Means:
        """Regress each column on the design, over the rows in which it is observed."""
        origin = self._pooled_mean(self.confounds)
        coefficients, rest = np.zeros((len(origin), values.shape[1])), values
        if len(origin):
            gaps = np.isnan(values)
            alike: dict[bytes, list[int]] = {}
            for column, pattern in enumerate(np.packbits(gaps, axis=0).T):
                alike.setdefault(pattern.tobytes(), []).append(column)
            for columns in alike.values():
                if (seen := ~gaps[:, columns[0]]).any():
                    coefficients[:, columns] = self.of_rows(seen)._slopes(values[:, columns][seen])
            rest = values - (self.confounds - origin) @ coefficients
        return Means(self._pooled_mean(values), self.group_means(rest), coefficients, origin)

    def residuals(self, values: Array, means: Means | None = None) -> Array:
        """Return what the regression leaves: its own, or one that was fitted before."""
        means = means or self.fit(values)
        residuals = means.groups[self.groups]
        np.subtract(values, residuals, out=residuals)
        if len(means.origin):
            residuals -= (self.confounds - means.origin) @ means.coefficients
        return residuals


def _about_overall_mean(design: Design, means: Means, kept: Array, table: Columns, columns: Index) -> Array:
    means = means.of_columns(kept[columns])
    block = read(table, columns if len(kept) == table.shape[1] else kept[columns])
    return design.residuals(block, replace(means, groups=means.groups - means.overall))


def _varies(block: Array, design: Design, means: Means, resolution: float) -> Array:
    """Say of each column whether its residuals exceed the rounding error of its fitted values."""
    effects = np.abs(design.confounds - means.origin).max(axis=0) @ np.abs(means.coefficients)
    low, high = np.fmin.reduce(means.groups) - effects, np.fmax.reduce(means.groups) + effects
    rounding = np.maximum(_EXPLAINED * (high - low), max(resolution, _FLAT) * np.maximum(high, -low))
    varies = np.abs(design.of_rows(slice(1)).residuals(block[:1], means)[0]) > rounding  # one row clears most
    if len(undecided := np.flatnonzero(~varies)):
        residuals = design.residuals(block[:, undecided], means.of_columns(undecided))
        varies[undecided] = np.fmax.reduce(np.abs(residuals)) > rounding[undecided]
    return varies


def regress_out(series: Series, design: Design, resolution: float = 0.0) -> tuple[Series, Means, Array]:
    """Return the residuals plus the overall mean, the regression, and the columns that have any variance left.

    The series holds only those columns. Residuals below `resolution` times a column's size are rounding error.
    """
    n, p = series.shape
    parts, varies, gappy, seen = [], np.zeros(p, dtype=bool), np.zeros(p, dtype=bool), np.full(n, not series.gappy)
    tied = np.zeros(p, dtype=bool)
    for part in blocks(series.shape):
        block = read(series.values, part)
        parts.append(design.fit(block))
        varies[part] = _varies(block, design, parts[-1], resolution)
        steps = np.diff(block, axis=0)  # a column of rare events must repeat itself often
        tied[part] = np.count_nonzero(steps == 0, axis=0) > _TIED * np.count_nonzero(steps == steps, axis=0)
        if series.gappy:
            gaps = np.isnan(block)
            gappy[part] = gaps.any(axis=0)
            seen |= ~gaps.all(axis=1)
    means, kept = Means.side_by_side(parts), np.flatnonzero(varies)
    values = derive(series.values, partial(_about_overall_mean, design, means, kept), (n, len(kept)))
    lost, events = design.of_rows(seen).n_regressors(), tuple(np.flatnonzero(tied[kept]).tolist())
    rest = replace(series, values=values, gappy=bool(gappy[kept].any()), n_regressors=lost, event_columns=events)
    return rest, means, varies


def contrasts(values: Array, design: Design) -> tuple[Array, Array]:
    """Return each row less the mean of the earlier ones in its group (Helmert's contrasts), and the mean up to it.

    The contrasts are scaled to the variance of the rows. A group's first cell has none. Groups must be consecutive.
    """
    if design.centered:
        return values, np.zeros(values.shape)
    result, running = np.full(values.shape, np.nan), np.empty(values.shape)
    starts = np.flatnonzero(np.diff(design.groups, prepend=-1))
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
        rows = values[start:stop]
        weights = design.weights[start:stop, None] * ~np.isnan(rows)
        totals = np.cumsum(weights, axis=0)
        with np.errstate(invalid="ignore"):
            running[start:stop] = np.nancumsum(weights * rows, axis=0) / totals
            error = np.cumsum(weights**2, axis=0) / totals**2
        result[start + 1 : stop] = (rows[1:] - running[start : stop - 1]) / np.sqrt(1 + error[:-1])
    return result, running


def recursive_residuals(values: Array, design: Design) -> tuple[Array, Array]:
    """Return residuals that depend on no later row, and the mean of the group as it is known at each row.

    Each is the error of a prediction from earlier rows, scaled to the variance of the noise (Brown, Durbin and Evans
    1975). It is NaN where the earlier rows cannot predict.
    """
    n, count = design.confounds.shape
    if not count:
        return _without_rounding(values, *contrasts(values, design))
    residuals, levels = np.full(values.shape, np.nan), np.full(values.shape, np.nan)
    steps = np.nan_to_num(contrasts(design.confounds, design)[0])
    start = 2
    while start < n:
        stop = int(np.ceil(_GROWTH * start))
        leverage = _leverage(steps[:start], steps[start:stop])
        if (high_leverage := leverage > _MOST_LEVERAGE).any():  # later rows need a fit that includes such a row
            leverage = leverage[: np.argmax(high_leverage) + 1]
        stop = start + len(leverage)
        known = design.of_rows(slice(start)).fit(values[:start])
        rest = values[:stop] - (design.confounds[:stop] - known.origin) @ known.coefficients
        errors, running = contrasts(rest, design.of_rows(slice(stop)))
        # A column that started late has a less certain regression.
        share = np.maximum(np.mean(~np.isnan(values[:start]), axis=0), np.finfo(float).eps)
        leverage = np.outer(leverage, 1 / share)
        residuals[start:stop] = np.where(leverage <= _MOST_LEVERAGE, errors[start:] / np.sqrt(1 + leverage), np.nan)
        levels[start:stop], start = running[start:], stop
    return _without_rounding(values, residuals, levels)


def _without_rounding(values: Array, residuals: Array, levels: Array) -> tuple[Array, Array]:
    """Set to zero the residuals of a column that is explained exactly, so that it counts as constant."""
    low, high = np.fmin.accumulate(values), np.fmax.accumulate(values)
    rounding = np.maximum(_EXPLAINED * (high - low), _FLAT * np.maximum(high, -low))
    return np.where(np.abs(residuals) <= rounding, 0, residuals), levels


def _leverage(past: Array, new: Array) -> Array:
    """Return xᵀ(PᵀP)⁻¹x for each new row x, which is huge in a direction that the past rows P never took."""
    sizes = np.linalg.norm(past, axis=0)
    sizes[sizes == 0] = _FLAT
    values, vectors = np.linalg.eigh((past / sizes).T @ (past / sizes))
    return np.square(new / sizes @ vectors) @ (1 / np.maximum(values, _FLAT))
