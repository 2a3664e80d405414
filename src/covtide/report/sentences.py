"""The plain sentences that open a report."""

from typing import Any

import numpy as np

from covtide.io.wording import brief, counted
from covtide.registry import describe
from covtide.report.gains import FEWEST_COMPARED, MOST_COMPARED, Gains

_MAIN = ("alpha", "threshold", "width", "band", "n_factors", "shrinkage", "level")
_SELECTIONS = {"validation": ", chosen by cross-validation", "formula": ", set by a formula"}
_TRANSFORMS = {
    "log": "logarithms",
    "diff": "differences",
    "detrend": "departures from a linear trend",
    "standardize": "z-scores",
    "normal-scores": "normal scores",
}
_NEGLIGIBLE, _NOTABLE = 5e-4, 0.01  # in nats for each value: no difference, and one that is worth a warning


def describe_input(summary: dict[str, Any]) -> str:
    read, kinds = summary["read"], np.atleast_1d(summary["transform"]).tolist()
    span = f" ({read['first']} to {read['last']})" if "first" in read else ""
    taken = ", then ".join(_TRANSFORMS.get(kind, kind) for kind in kinds if kind != "none")
    transform = f", after taking {taken}" * bool(taken)
    size = f"{summary['n_rows']:,} rows of {counted(summary['n_variables'], 'variable')}"
    return f"{read['file']}{span} gave {size}{transform}."


def describe_method(fitted: Any, subject: str = "The estimate") -> str:
    """Name the method and its main setting, and say how they were chosen."""
    settings = fitted.settings_
    if "weights" not in settings:
        main = {name: settings[name] for name in _MAIN if settings.get(name) is not None}
        how = "" if "filtered_rows" in settings else _SELECTIONS.get(settings.get("selection"), "")
        details = f", with {brief(main)}{how}" if main else ""
        return f"{subject} comes from {describe(settings.get('method', 'pc'))}{details}."
    weights = sorted(settings["weights"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{describe(name)} ({weight:.0%})" for name, weight in weights)
    source = f"is a blend of {shares}" if len(weights) > 1 else f"comes from {describe(weights[0][0])}"
    choice = f"{subject} {source}"
    tried = fitted.ranking_["loss"].notna().sum()
    if tried > 1 and "filtered_rows" in settings:
        return f"{choice}, chosen from {tried} methods."
    if tried > 1:
        return f"{choice}: of {tried} methods, this did best in cross-validation."
    why = "the only method tried" if tried else "since there is too little data to compare methods"
    return f"{choice}, {why}."


def describe_gains(gains: Gains | None, settings: dict[str, Any]) -> str:
    if "filtered_rows" in settings:
        return (
            "It was not scored on held-out rows: the rows were filtered, so they span only about "
            f"{settings['filtered_rows']:,} dimensions, and any held-out row is a combination of the others."
        )
    if gains is None:
        return (
            "It was not compared with the sample covariance and Ledoit–Wolf. That needs a definite estimate, at most "
            f"{MOST_COMPARED:,} variables, {FEWEST_COMPARED} or more rows that vary throughout, and room to fit again."
        )
    parts = [
        f"level with {name}"
        if abs(gain) < _NEGLIGIBLE
        else f"{brief(abs(gain))} nats {'above' if gain > 0 else 'below'} {name}"
        for name, gain in gains.over.items()
        if gain < np.inf
    ]
    singular = " The sample covariance is singular, and cannot be scored at all." * (len(parts) < len(gains.over))
    if gains.n_folds is not None:
        scored = f"{gains.n_scored:,} rows" + (f" of {gains.n_sampled:,} linked variables" if gains.n_sampled else "")
        return (
            f"On {counted(gains.n_folds, 'held-out fold')} of that cross-validation ({scored}), its "
            f"log-likelihood is, for each value, {' and '.join(parts)}.{singular} "
            "The same folds chose its settings, which flatters it a little."
        )
    return (
        f"Tuned and fitted again on {gains.n_fitted:,} rows, its log-likelihood on {gains.n_scored:,} others is, "
        f"for each value, {' and '.join(parts)}.{singular}"
    )


def describe_preprocessing(settings: dict[str, Any]) -> list[str]:
    """Say which automatic steps changed the rows."""
    steps = []
    if settings.get("prewhiten"):
        steps.append("The series share their dynamics, so their autocorrelation was removed by prewhitening.")
    if "tail_freedom" in settings:
        steps.append("The rows have heavy tails, so large ones were given less weight (Student-t weights).")
    if "gaps" in settings:
        how = "predicted from the other values (EM)" if settings["gaps"] == "em" else "left out pair by pair"
        steps.append(f"Missing values were {how}.")
    return [" ".join(steps)] if steps else []


def fit_cautions(fitted: Any, gains: Gains | None) -> list[str]:
    cautions = []
    if count := len(getattr(fitted, "outliers_", ())):
        cautions.append(f"The fit replaced {counted(count, 'outlier')}. If real, they would raise the variances.")
    if fitted.effective_sample_size_ < len(fitted.layout_.kept):
        cautions.append("There are more variables than independent rows, so the method's assumptions matter.")
    if gains and gains.over["Ledoit–Wolf"] < -_NOTABLE:
        advice = " Try --method best." if "weights" not in fitted.settings_ else ""
        if (loss := fitted.settings_.get("loss", "likelihood")) != "likelihood":
            advice = f" This fit was tuned for the {loss} loss; if you need its inverse, pass --loss likelihood."
        drift = "" if fitted.independent else " If the covariance drifts, covtide track follows it."
        cautions.append(f"Ledoit–Wolf predicted the held-out rows better.{advice}{drift}")
    return [*cautions, "An edge is an estimate, not a test or a cause; covtide edges gives p-values."]
