"""A sparse Cholesky factor of the precision, from each variable's nearest earlier neighbours (Vecchia 1988)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.tasks import stream
from covtide.families.base import Estimate, Family
from covtide.families.nearness import exposures_of, ordering_of
from covtide.families.policy import PathScorer, Policy
from covtide.families.tapering.geometry import Geometry
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.matrices.triangular import SparseCholesky, by_descent
from covtide.moments.base import GivenMoments, Moments
from covtide.moments.filling import filled
from covtide.solvers.vecchia.neighborhoods import MOST_GATHERED, held_out, in_tasks, neighborhoods, regress
from covtide.solvers.vecchia.regressions import LANES, inflated

# Where the search starts, and what it takes if rows are too few (empirical). On a plane, 20 reach two rings out.
_USUAL_NEIGHBORS, _USUAL_ALPHA, _USUAL_NUGGET = 20, 3.0, 1e-4
_GRIDS = {
    "nugget": (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 0.0),
    "alpha": (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.03),
    "decay": (3.0, 2.0, 1.0, 0.0),
    "inflation": (1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0, 6.0, 8.0, 12.0),
}
_IMPUTING_NUGGET = 0.1  # of the nugget, in EM: one step of its grid, since cells that leave their neighbours need some
_PIVOT = 5  # the neighbour whose penalty stays while the decay varies (empirical)
_GROWTH = 1.6  # between the numbers of neighbours that are tried
_LEAST_WORK, _MOST_WORK = 3e7, 5e8  # variables × neighbours³ that are always allowed, and that never are
_LEAST_GAIN = 0.2  # nats a variable, over all rows, for which more neighbours are worth having
# The likelihood is a sum over the variables, so a sample of them ranks the settings. A larger one finds the few that
# need a nugget, and a larger still gives the loss that other families are compared with.
_SAMPLED, _RANKED_ON = {"nugget": 2**12, "inflation": 2**15}, 2**10


@dataclass(frozen=True, eq=False, kw_only=True)
class Vecchia(Family, PathScorer):
    """Regress each variable on its `value` nearest earlier ones in maximin order (Kidd and Katzfuss 2022).

    Nearness is that of `places`, or else correlation. The k-th neighbour has a ridge of `alpha`·k^`decay` times the
    residual variance. Each variable first gets noise of a share `nugget` of its variance, and more if it varies less
    than is usual in its field, which `fields` numbers. Residual variances are those expected on new rows, times
    `inflation`; with None, they are those of the fitted rows.

    The search takes one setting at a time: `varied` on this recipe's path, and then each that is `open`.
    """

    places: Geometry | None = None
    fields: Array | None = None
    alpha: float | None = None
    decay: float = 2.0
    nugget: float = _USUAL_NUGGET
    inflation: float | None = 1.0
    varied: str = ""
    open: tuple[str, ...] = ()

    name = "vecchia"
    setting = "n_neighbors"
    reported = ("alpha",)
    fills_gaps = True

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        return Policy(smooth=False, uses_places=self.places is not None)

    @classmethod
    def given(cls, count: int | None, alpha: float | None, **others: Any) -> Self:
        """Return the family that searches whichever of the two is None. With neither, it is the textbook estimate."""
        stages = ("alpha", "decay") * (alpha is None) + ("value",) * (count is None)
        if not stages:
            return cls(value=count, alpha=alpha, nugget=0.0, inflation=None, **others)
        return cls(value=count, alpha=alpha, varied="nugget", open=(*stages, "inflation"), **others)

    @property
    def is_fixed(self) -> bool:
        return not self.varied

    @property
    def fixed_by_user(self) -> bool:
        return self.inflation is None

    @property
    def is_pilot(self) -> bool:
        return bool(self.open)

    def settings(self) -> dict[str, Any]:
        ridge = {"alpha": self.alpha, "decay": self.decay, "nugget": self.nugget, "inflation": self.inflation or 1.0}
        return {"n_neighbors": self.value, **ridge, "nearness": "correlation" if self.places is None else "place"}

    def view(self, moments: Moments) -> Moments:
        """The regressions standardise the variables themselves, so the moments keep their units."""
        return moments.definite if moments.indefinite and moments.weights is None else filled(moments)

    def in_units(self, estimate: Estimate, moments: Moments) -> Estimate:
        return estimate

    def formula(self, moments: Moments) -> int:
        return min(_USUAL_NEIGHBORS, _most_neighbors(moments)) if self.value is None else self.value

    def by_formula(self, moments: Moments) -> Self:
        alpha = _USUAL_ALPHA if self.alpha is None else self.alpha
        # Among few rows, some neighbour fits almost exactly by chance.
        nugget = max(self.nugget, moments.n_effective**-2) if self.varied == "nugget" else self.nugget
        return replace(self, value=self.formula(moments), alpha=alpha, nugget=nugget, varied="", open=())

    def for_imputing(self) -> Self:
        return replace(self, inflation=self.inflation and 1.0, nugget=self.nugget * _IMPUTING_NUGGET)

    def path(self, moments: Moments) -> list[Self]:
        if self.is_fixed:
            return [self]
        start: Any = replace(self.by_formula(moments), open=self.open)
        if self.varied == "decay":
            at_pivot = start.alpha * _PIVOT**self.decay
            return [replace(start, decay=decay, alpha=at_pivot / _PIVOT**decay) for decay in _GRIDS["decay"]]
        if self.varied in _GRIDS:
            return [replace(start, **{self.varied: value}) for value in _GRIDS[self.varied]]
        # The largest count, if it wins, opens another stage that goes on from there.
        count, most = start.value, _most_neighbors(moments)
        fewer = [] if self.varied == "more" else [0, count // 8, count // 4, count // 2]
        *counts, top = sorted({*fewer, count, min(most, round(_GROWTH * count))})
        last = replace(start, value=top, open=("more",) * (count < top < most) + self.open)
        return [*(replace(start, value=each) for each in counts), last]

    def next_stages(self, moments: Moments) -> list[Family]:
        return [replace(self, varied=self.open[0], open=self.open[1:])] if self.open else []

    def _count(self, moments: Moments) -> int:
        return min(self.value, moments.size - 1)

    def _key(self) -> tuple[Any, ...]:
        """Return what the regressions depend on. The inflation only scales their result."""
        return self.value, self.alpha, self.decay, self.nugget

    def _arguments(self, moments: Moments) -> tuple[float, Array, float]:
        """Return the settings as `regressions` takes them."""
        penalties = np.arange(1.0, self._count(moments) + 1) ** self.decay / moments.n_rows * (self.alpha or 0.0)
        return self.nugget, penalties, moments.n_rows

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        key = self.places, *self._key()
        latest: dict[Any, Any] = moments.memo("vecchia", dict)
        if (found := latest.get(key)) is None:
            latest.clear()
            found = latest[key] = self._regressions(moments)
        order, neighbors, slopes, variances = found
        residuals, factors = self._residuals(variances, self.inflation)
        return Estimate(SparseCholesky(order, neighbors, slopes * factors[:, None], residuals, moments.scale))

    def _residuals(self, variances: Array, inflation: Any) -> tuple[Array, Array]:
        return (variances[2], np.ones(1)) if inflation is None else inflated(variances, inflation)

    def _regressions(self, moments: Moments) -> tuple[Array, Array, Array, Array]:
        p, count, exposures = moments.size, self._count(moments), exposures_of(self.fields, moments)
        ordering = ordering_of(self.places, moments, count)
        neighbors = ordering.neighbors(np.arange(p), count)
        tasks = in_tasks(moments, by_descent(ordering.order, neighbors))
        jobs = [neighborhoods(moments, moments.scale, exposures, np.c_[neighbors[own], own]) for own in tasks]
        slopes, variances = np.empty(neighbors.shape), np.empty((4, p))
        for own, result in zip(
            tasks, stream(regress, jobs, *self._arguments(moments), label="Regressing"), strict=True
        ):
            slopes[own], variances[:, own] = result
        return ordering.order, neighbors, slopes, variances

    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        return self.path(moments) if loss == "likelihood" else []

    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        """A pilot is scored at the inflation that suits it best."""
        train, p = self.view(train), train.size
        if test.indefinite:
            test = test.memo(("expected", self.places), partial(self._expected, train, test))
        most = _SAMPLED.get(_varied(path), _RANKED_ON)
        # Each stage repeats the best recipe of the last, which need not be solved again on the same variables.
        results: dict[Any, Array] = train.memo((test, self.places, id(self.fields)), dict) if p <= _RANKED_ON else {}
        if new := {recipe._key(): recipe for recipe in path if recipe._key() not in results}:
            results.update(zip(new, self._held_out(list(new.values()), train, test, most), strict=True))
        stack = np.stack([results[recipe._key()] for recipe in path], axis=1)
        return self._losses(path, stack) + np.log(train.scale / scale).mean()

    def _held_out(self, path: Sequence[Self], train: Moments, test: Moments, most: int) -> Array:
        """Return the result of `held_out` for each recipe, on at most so many variables."""
        p, settings = train.size, [recipe._arguments(train) for recipe in path]
        variables = np.arange(p) if p <= most else np.sort(np.random.default_rng(0).choice(p, most, replace=False))
        count, exposures = max(recipe._count(train) for recipe in path), exposures_of(self.fields, train)
        members = np.c_[ordering_of(self.places, train, count).neighbors(variables, count), variables].astype(np.int32)
        parts = []
        for rows in in_tasks(train, members):
            fitted, unseen = (neighborhoods(each, train.scale, exposures, rows) for each in (train, test))
            parts.append(held_out(fitted, unseen, settings))
        return np.concatenate(parts, axis=2)

    def _expected(self, train: Moments, test: Any) -> Moments:
        """Return what held-out rows with gaps are expected to hold, under the recipe with which the search starts."""
        if test.size > cutoffs.MOST_CUBIC_PER_FOLD:
            return filled(test)
        usual = Vecchia(places=self.places, fields=self.fields).by_formula(train).for_imputing()
        rows = test.deviations()
        conditional = Conditional(Gaps(np.isnan(rows)), usual.estimate(train).matrix.dense("precision"))
        rows = conditional.mean(rows) * np.sqrt(test.weights)[:, None]
        return GivenMoments(rows.T @ rows + conditional.total(test.weights), test.location, test.n_rows)

    def _losses(self, path: Sequence[Self], results: Array) -> Array:
        tried: Any = _GRIDS["inflation"][::2] if self.is_pilot else [[recipe.inflation for recipe in path]]
        inflation: Any = None if self.inflation is None else np.reshape(tried, (len(tried), -1, 1))
        (residuals, factors), (own, shared, predicted) = self._residuals(results[:4], inflation), results[4:]
        errors = own - factors * (2 * shared - factors * predicted)
        return (np.log(residuals) + errors / residuals).mean(axis=-1).reshape(-1, len(path)).min(axis=0) / 2

    def select(self, path: Sequence[Self], losses: Array, by_fold: Array, moments: Moments) -> tuple[Self, float]:
        margin = _LEAST_GAIN / moments.n_rows if _varied(path) == "value" else 0.0
        best = int(np.argmax(losses <= losses.min() + margin))
        return path[best], losses[best]

    def bytes_needed(self, n_rows: int, size: int) -> float:
        count = min(size, _USUAL_NEIGHBORS if self.value is None else self.value)
        products = 16.0 * size**2 if size <= MOST_GATHERED else 4.0 * n_rows * size * (self.places is None)
        return size * (20.0 * count + 100) + 32 * LANES * count**2 + products

    def advice(self) -> str:
        return "Use fewer neighbours."


def _varied(path: Sequence[Vecchia]) -> str:
    """Return the setting that differs along a path. A path of one recipe gives the loss itself, as inflations do."""
    return next((name for name in ("value", *_GRIDS) if getattr(path[0], name) != getattr(path[-1], name)), "inflation")


def _most_neighbors(moments: Moments) -> int:
    """Return the most that the variables and the rows allow, at no more cost than that of forming S."""
    work = np.clip(moments.n_rows * moments.size**2, _LEAST_WORK, _MOST_WORK)
    return int(min(moments.size - 1, moments.n_rows / 2, max(_USUAL_NEIGHBORS, (work / moments.size) ** (1 / 3))))
