"""Choosing among families on shared folds, and blending the best."""

from dataclasses import replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError, budget
from covtide.compute.tasks import run
from covtide.families.base import Estimate, Family
from covtide.families.blend import Blend
from covtide.families.factor import count_factors, has_strong_factor
from covtide.families.restoration import restored
from covtide.moments.base import Moments
from covtide.registry import Needs
from covtide.selection.folds import Fold
from covtide.selection.losses import Loss, is_general, likelihood
from covtide.selection.sampling import is_sampled, is_thinned, tune_candidate, tune_on_sample
from covtide.selection.screening import on_all_folds, screening
from covtide.selection.search import Search, Trial

_MARGIN = 0.05  # in nats for each variable: how far behind a candidate may be and still help a blend
_WEIGHTS = (0.15, 0.3, 0.5, 0.7)  # tried in turn for each runner-up; the likelihood loss is convex in the weight
_RUNNERS_UP = 4  # the most that are tried, since each costs O(p³) on every fold
_REACH = 0.25  # nats for each variable: how far behind a runner-up may be where fitting it is dear (empirical)
_EXAMINED = 500  # variables, whose correlations show order or zeros at little cost
_ORDER_Z = 4  # standard errors by which adjacent columns must be more correlated than others


def choose(search: Search, family: Family) -> tuple[Trial, list[dict[str, Any]]]:
    """Tune any family. For a blend, also return a row for each candidate that holds its loss and weight."""
    if not isinstance(family, Blend):
        tune = tune_on_sample if is_sampled(search, family) else Search.tune
        return tune(search, family, for_graph=family.policy.from_empty_graph), []
    screen = screening(search)
    screened, skipped = _tune_each(screen, family)
    least = next(iter(screened.values())).loss
    reach = least + _REACH if search.loss is likelihood and search.whole.size > cutoffs.MOST_CUBIC_PER_TRIAL else np.inf
    close = [label for label, trial in screened.items() if trial.loss <= reach][: 1 + _RUNNERS_UP]
    finalists = _ranked({label: on_all_folds(search, screen, screened[label]) for label in close})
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
    if Needs.ZEROS in needs and np.median(_leading_squares(whole)) > 2 / whole.n_effective:
        return "most pairs are correlated"
    return None


def _leading_squares(moments: Moments) -> Array:
    """Return the squared correlations among the first few hundred variables."""
    first = slice(0, min(moments.size, _EXAMINED))
    return moments.memo("leading squares", lambda: moments.standardized.tile(first, first) ** 2)


def _blend(search: Search, family: Blend, trials: dict[str, Trial]) -> Trial:
    """Start from the winner, and mix in each runner-up for as long as more of it lowers the held-out loss.

    The blend must then still beat the winner alone once the variances and modes of both are restored.
    """

    def attempt(weights: dict[str, float]) -> Trial:
        members = {label: trials[label].family for label in weights}
        blend = replace(family, members=members, value=tuple(weights.values()))
        jobs = [({label: trials[label].estimates[k] for label in weights}, fold) for k, fold in enumerate(search.folds)]
        estimates, losses = zip(*run(_score, jobs, blend, search.loss, search.whole.scale), strict=True)
        return Trial(blend, search.mean(losses), estimates)

    winner, *others = trials
    weights = {winner: 1.0}
    if search.whole.size > cutoffs.MOST_CUBIC_PER_FOLD or not np.isfinite(trials[winner].loss):
        return Trial(family.alone(winner, trials[winner].family), trials[winner].loss, [None] * len(search.folds))
    best = alone = attempt(weights)
    for label in (each for each in others if np.isfinite(trials[each].loss)):
        before = weights
        for share in _WEIGHTS:
            mixed = {**{name: round(weight * (1 - share), 12) for name, weight in before.items()}, label: share}
            trial = attempt(mixed)
            # A gain this small is chance, and not worth the loss of a sparse winner's zeros.
            if trial.loss > best.loss - search.min_gain(family) - 1e-9:
                break
            best, weights = trial, mixed
    if len(weights) == 1:
        return best
    return min((_after_restoration(search, trial) for trial in (alone, best)), key=lambda trial: trial.loss)


def _score(job: tuple[dict[str, Any], Fold], blend: Blend, loss: Loss, scale: Array) -> tuple[Estimate, float]:
    parts, fold = job
    estimate = blend.combine(parts)
    return estimate, loss(estimate.matrix, fold.test, scale)


def _after_restoration(search: Search, trial: Trial) -> Trial:
    """Add the effect of restoration to a trial's loss. It varies little, so half the folds suffice."""
    jobs = list(zip(trial.estimates, search.folds, strict=True))[::-2]
    changes = run(_restoration_change, jobs, trial.family, search.loss, search.whole.scale)
    return replace(trial, loss=trial.loss + float(np.mean(changes)))


def _restoration_change(job: tuple[Estimate, Fold], family: Family, loss: Loss, scale: Array) -> float:
    estimate, fold = job
    before, after = estimate.matrix, restored(family, estimate, fold.train, modes=is_general(loss)).matrix
    return 0.0 if after is before else loss(after, fold.test, scale) - loss(before, fold.test, scale)
