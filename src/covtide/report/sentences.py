"""The plain sentences that open a report."""

from typing import Any

import numpy as np

from covtide.report.page import text

_METHODS = {
    "sample": "the sample covariance",
    "threshold": "a thresholded covariance",
    "taper": "a covariance tapered with distance",
    "shrinkage": "nonlinear shrinkage",
    "factor": "a factor model",
    "factor + glasso": "factors with a graphical lasso",
    "glasso": "the graphical lasso",
    "clime": "CLIME",
    "cholesky": "a Cholesky precision",
    "neighborhood": "neighbourhood selection",
    "pc": "the PC algorithm",
}
_MAIN = ("alpha", "threshold", "width", "band", "n_factors", "shrinkage", "level")


def what_was_read(summary: dict[str, Any]) -> str:
    read = summary["read"]
    span = f", from {read['first']} to {read['last']}" if "first" in read else ""
    transform = "" if summary["transform"] == "none" else f", after taking {summary['transform']}"
    return f"{read['file']} gave {summary['n_rows']:,} rows of {summary['n_variables']:,} variables{transform}{span}."


def method_name(name: str) -> str:
    return _METHODS.get(name, name)


def what_was_chosen(fitted: Any) -> str:
    settings = fitted.settings_
    if "weights" in settings:
        weights = sorted(settings["weights"].items(), key=lambda item: -item[1])
        shares = ", ".join(f"{method_name(name)} ({weight:.0%})" for name, weight in weights)
        choice = f"a blend of {shares}" if len(weights) > 1 else method_name(weights[0][0])
        tried = fitted.ranking_["loss"].notna().sum()
        if not tried:
            return f"The estimate is {choice}, since there is too little data to compare methods."
        return f"The estimate is {choice}: of {tried} methods, this predicted held-out rows best."
    main = {name: settings[name] for name in _MAIN if settings.get(name) is not None}
    how = {"validation": ", chosen on held-out rows", "formula": ", set by a formula"}.get(
        settings.get("selection"), ""
    )
    return f"The method is {method_name(settings.get('method', 'pc'))}" + (
        f", with {text(main)}{how}." if main else "."
    )


def what_was_gained(gains: dict[str, float] | None) -> str:
    if gains is None:
        return (
            "It was not compared with the sample covariance and Ledoit–Wolf, which needs a definite estimate, at most "
            "3,000 variables, and 20 or more rows that vary throughout."
        )
    parts = [
        f"{abs(gain):.2g} nats {'above' if gain >= 0 else 'below'} {name}"
        for name, gain in gains.items()
        if gain < np.inf
    ]
    singular = " The sample covariance is singular, and cannot be scored at all." * (len(parts) < len(gains))
    return (
        f"Refitted with these settings on four fifths of the rows, its log-likelihood on the rest is, for each value, "
        f"{' and '.join(parts)}.{singular}"
    )


def what_was_done(settings: dict[str, Any]) -> list[str]:
    """Say which automatic steps changed the rows."""
    steps = []
    if settings.get("prewhiten"):
        steps.append("The series share their dynamics, so autocorrelation was filtered out first.")
    if "tail_freedom" in settings:
        steps.append("Unusually large rows were given less weight.")
    if "gaps" in settings:
        how = "predicted from the other values" if settings["gaps"] == "em" else "passed over pair by pair"
        steps.append(f"Gaps were {how}.")
    return [" ".join(steps)] if steps else []


def fit_cautions(fitted: Any, gains: dict[str, float] | None) -> list[str]:
    cautions = []
    if count := len(getattr(fitted, "outliers_", ())):
        cautions.append(f"{count:,} wild cell(s) were set aside. If they are real, the variances are too low.")
    if fitted.effective_sample_size_ < len(fitted.layout_.kept):
        cautions.append("There are more variables than independent rows, so the method's assumptions matter.")
    if gains and gains["Ledoit–Wolf"] < 0:
        cautions.append(
            "Ledoit–Wolf predicted the held-out rows better. Try --method best, or covtide track for drift."
        )
    return [*cautions, "An edge is an estimate, not a test or a cause; covtide edges gives p-values."]
