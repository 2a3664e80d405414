"""Choosing among families on shared folds, and blending the best."""

from dataclasses import replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError, budget
from covtide.compute.tasks import run
from covtide.families.base import Estimate, Family
from covtide.families.blend import Blend, mean_precision
from covtide.families.factor import count_factors, has_strong_factor
from covtide.families.restoration import restored
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.registry import Needs
from covtide.selection.folds import Fold
from covtide.selection.losses import Loss, is_general, likelihood
from covtide.selection.sampling import is_sampled, is_thinned, tune_candidate, tune_on_sample
from covtide.selection.screening import on_all_folds, screening, with_estimates
from covtide.selection.search import Search, Starts, Trial

_MARGIN = 0.05  # in nats for each variable: how far behind a candidate may be and still help a blend
_WEIGHTS = (0.15, 0.3, 0.5, 0.7)  # tried in turn for each runner-up; the likelihood loss is convex in the weight
_RUNNERS_UP = 4  # the most that are tried, since each costs O(p³) on every fold
_REACH = 0.25  # nats for each variable: how far behind a runner-up may be where fitting it is dear (empirical)
_CHANCE = 2  # least gains, which a runner-up may seem to cost a blend on a few folds and still help it on all
_EXAMINED = 500  # variables, whose correlations show order or zeros at little cost
# The median squared correlation of a sparse matrix, over that of chance's mean: with about 40% of the pairs correlated,
# and with 20%, for sizes at which repairing more would take longer than all other candidates.
_MEDIAN_SQUARES = (2.0, 0.75)
_ORDER_Z = 4  # standard errors by which adjacent columns must be more correlated than others


def choose(search: Search, family: Family) -> tuple[Trial, list[dict[str, Any]]]:
    """Tune any family. For a blend, also return a row for each candidate that holds its loss and weight."""
    if not isinstance(family, Blend):
        tune = tune_on_sample if is_sampled(search, family) else Search.tune
        return tune(search, family, for_graph=family.policy.from_empty_graph), []
    search = replace(search, standardize=family.standardize or search.loss is likelihood)
    screen = screening(search)
    screened, skipped = _tune_each(screen, family)
    least = next(iter(screened.values())).loss
    close = _promising(screen, screened)
    finalists = _ranked({label: on_all_folds(search, screen, trial) for label, trial in close.items()})
    best = _blend(search, family, finalists)
    weights, (winner, *_) = best.family.settings()["weights"], finalists
    best_loss = finalists[winner].loss
    # The others are as far behind as they were on the screening folds, but rank after every finalist.
    shift, last = best_loss - least if np.isfinite(best_loss) else 0.0, max(each.loss for each in finalists.values())
    others = {label: replace(each, loss=max(each.loss + shift, last)) for label, each in screened.items()}
    trials = finalists | {label: each for label, each in others.items() if label not in finalists}
    ranking = [
        {
            "candidate": label,
            "loss": trial.loss,
            "behind": trial.loss - best_loss,
            "weight": weights.get(label, 0.0),
            "settings": trial.family.settings(),
            "note": "used" if label in weights else "outscored" if trial.loss < best_loss + _MARGIN else "dropped",
        }
        for label, trial in trials.items()
    ]
    return best, ranking + [{"candidate": k, "weight": 0.0, "note": f"skipped: {why}"} for k, why in skipped.items()]


def _promising(screen: Search, trials: dict[str, Trial]) -> dict[str, Trial]:
    """Return the leading trials, without the runners-up of which even a little would harm the first on these folds."""
    (winner, first), *others = list(trials.items())[: 1 + _RUNNERS_UP]
    if screen.loss is not likelihood or not others or not np.isfinite(first.loss):
        return {winner: first, **dict(others)}
    if screen.whole.size > cutoffs.MOST_CUBIC_PER_TRIAL:
        return {winner: first, **{label: trial for label, trial in others if trial.loss <= first.loss + _REACH}}
    kept = {winner: (first := with_estimates(screen, first))}
    if not np.isfinite(first.loss):
        return kept | dict(others)
    before = run(_as_precision, first.estimates, winner)
    allowed = _CHANCE * screen.min_gain(first.family)
    for label, trial in others:
        # The loss is convex, so a blend is at least as good as the mean of its parts.
        if _WEIGHTS[0] * (trial.loss - first.loss) > allowed and np.isfinite(trial.loss):
            trial = with_estimates(screen, trial)
            if not np.isfinite(trial.loss):
                continue
            added = run(_as_precision, trial.estimates, label)
            if _mixed(screen, trial.family, before, added, _WEIGHTS[0]).loss > first.loss + allowed:
                continue
        kept[label] = trial
    return kept


def _ranked(trials: dict[str, Trial]) -> dict[str, Trial]:
    return dict(sorted(trials.items(), key=lambda item: item[1].loss))


def _tune_each(search: Search, family: Blend) -> tuple[dict[str, Trial], dict[str, str]]:
    """Return the best trial of each candidate, best first, and why any others were skipped."""
    trials: dict[str, Trial] = {}
    skipped: dict[str, str] = {}
    for label, member in family.members.items():
        if trials and (reason := skip_reason(search, member, family.needs.get(label, Needs.NOTHING))):
            skipped[label] = reason
            continue
        best_loss = min((trial.loss for trial in trials.values()), default=np.inf)
        limit, start = best_loss + _MARGIN if search.loss is likelihood else np.inf, len(search.curve)
        try:
            trials[label] = tune_candidate(search, member, list(trials.values()), limit)
        except TooLargeError:
            if not trials:
                raise
            skipped[label] = "needs more memory than the limit"
        for row in search.curve[start:]:
            row["family"] = label
    return _ranked(trials), skipped


def skip_reason(search: Search, member: Family, needs: Needs) -> str | None:
    """Return why a candidate is not worth cross-validating, if it is not."""
    whole = search.whole
    if Needs.NO_LARGE_FIELD in needs and whole.size > cutoffs.MOST_CUBIC_PER_FOLD:
        return "slow on a field this large"
    copies = 1 if is_thinned(search, member) or is_sampled(search, member) else len(search.folds) + 1
    size = member.bytes_needed(round(whole.n_rows), whole.size) * copies
    if size > budget():
        return f"needs about {size / 1e9:.3g} GB of memory"
    if Needs.FACTORS in needs and not count_factors(member.view(whole).spectrum[0]):
        return "no factor stands out"
    if Needs.NO_STRONG_FACTOR in needs and has_strong_factor(member.view(whole)):
        return "slow on this many variables unless their factors are taken out"
    if Needs.ORDER in needs:
        squares = _leading_squares(whole)
        adjacent, pairs = squares.diagonal(1), squares[np.triu_indices(len(squares), 1)]
        if not adjacent.mean() - pairs.mean() > _ORDER_Z * pairs.std() / np.sqrt(len(adjacent)):
            return "neighbouring columns are no more alike than others"
    if Needs.ZEROS in needs:
        most = _MEDIAN_SQUARES[whole.size > cutoffs.MOST_ALWAYS_DECOMPOSED] / whole.n_effective
        if np.median(_leading_squares(whole)) > most:
            return "too many pairs are correlated"
    return None


def _leading_squares(moments: Moments) -> Array:
    """Return the squared correlations among the first few hundred variables."""
    first = slice(0, min(moments.size, _EXAMINED))
    return moments.memo("leading squares", lambda: moments.standardized.tile(first, first) ** 2)


def _blend(search: Search, family: Blend, trials: dict[str, Trial]) -> Trial:
    """Start from the winner, and mix in each runner-up for as long as more of it lowers the held-out loss.

    Under a loss other than the likelihood, which restoration hardly affects, the blend must then still beat the winner
    alone once the variances and modes of both are restored.
    """

    def attempt(weights: dict[str, float], share: float) -> Trial:
        members = {label: trials[label].family for label in weights}
        blend = replace(family, members=members, value=tuple(weights.values()))
        return _mixed(search, blend, before, added, share)

    winner, *others = trials
    blend, loss = family.alone(winner, trials[winner].family), trials[winner].loss
    if search.whole.size > cutoffs.MOST_CUBIC_PER_FOLD or not np.isfinite(loss):
        return Trial(blend, loss, [None] * len(search.folds))
    best = alone = Trial(blend, loss, [each and blend.combine({winner: each}) for each in trials[winner].estimates])
    others = [label for label in others if np.isfinite(trials[label].loss)]
    before: Starts = run(_as_precision, trials[winner].estimates, winner) if others else []
    for label in others:
        added, weights = run(_as_precision, trials[label].estimates, label), best.family.settings()["weights"]
        for share in _WEIGHTS:
            trial = attempt({**{name: round(w * (1 - share), 12) for name, w in weights.items()}, label: share}, share)
            # A gain this small is chance, and not worth the loss of a sparse winner's zeros.
            if trial.loss > best.loss - search.min_gain(family) - 1e-9:
                break
            best = trial
        before = before if best is alone else best.estimates
    if best is alone or search.loss is likelihood:
        return best
    return min((_after_restoration(search, trial) for trial in (alone, best)), key=lambda trial: trial.loss)


def _mixed(search: Search, family: Family, before: Starts, added: Starts, share: float) -> Trial:
    """Score on each fold the estimate `before`, with a `share` of it replaced by the `added` one."""
    jobs = list(zip(before, added, search.folds, strict=True))
    estimates, losses = zip(*run(_score, jobs, share, search.loss, search.scale(family)), strict=True)
    return Trial(family, search.mean(losses), estimates)


def _as_precision(estimate: Estimate, label: str) -> Estimate:
    """Return a blend of one member with its precision written out, since it is tried at several weights."""
    return Estimate(Explicit(estimate.matrix.dense("precision"), "precision"), state={label: estimate})


def _score(job: tuple[Estimate, Estimate, Fold], share: float, loss: Loss, scale: Array) -> tuple[Estimate, float]:
    before, added, fold = job
    matrix = mean_precision([before.matrix, added.matrix], (1 - share, share))
    return Estimate(matrix, state=before.state | added.state), loss(matrix, fold.test, scale)


def _after_restoration(search: Search, trial: Trial) -> Trial:
    """Add the effect of restoration to a trial's loss. It varies little, so half the folds suffice."""
    jobs = list(zip(trial.estimates, search.folds, strict=True))[::-2]
    changes = run(_restoration_change, jobs, trial.family, search.loss, search.scale(trial.family))
    return replace(trial, loss=trial.loss + float(np.mean(changes)))


def _restoration_change(job: tuple[Estimate, Fold], family: Family, loss: Loss, scale: Array) -> float:
    estimate, fold = job
    before, after = estimate.matrix, restored(family, estimate, fold.train, modes=is_general(loss)).matrix
    return 0.0 if after is before else loss(after, fold.test, scale) - loss(before, fold.test, scale)
