"""The parts of the page of `covtide cohort`."""

from typing import Any

import numpy as np
import pandas as pd

from covtide import plot
from covtide.io.wording import brief, counted, listing
from covtide.plot import cohorts
from covtide.report import sentences
from covtide.report.page import Page

_MOST_LINES = 60


def describe_study(study: Any) -> list[str]:
    """Say how the population and the subjects were estimated."""
    settings, losses = study.settings_, study.selection_
    share = settings["weights"]["borrowed"]
    found = [sentences.describe_method(study.population_, "The population's estimate")]
    if not share:
        return [*found, "Borrowing from the population did not help on held-out rows, so each subject stands alone."]
    how = "Each subject's estimate is" + f" {1 - share:.0%} its own fit, and {share:.0%}" * (share < 1)
    found.append(f"{how} a fit to its rows that is drawn towards the population.")
    if np.isfinite(gain := losses.query("borrowed == 0")["loss"].min() - losses["loss"].min()):
        found.append(f"On held-out rows, borrowing gained {gain:.2g} nats a value over fitting each subject alone.")
    return found + ["All subjects have the population's graph, with their own strengths."] * settings["shared_graph"]


def add_tests(page: Page, tests: pd.DataFrame, test: dict[str, Any]) -> None:
    """Add the result of `group_test`, sorted by p-value and with a `significant` column."""
    found, levels, column = tests[tests["significant"]], test["levels"], test["column"]
    kind = test["kind"].replace("-", " ") if test["kind"] != "correlation" else "Fisher's z of the correlation"
    if levels is None:
        meaning = f"the change in {kind} for one unit of {column}"
    elif len(levels) == 2:
        meaning = f"the {kind} in {listing(levels[1:])} less that in {listing(levels[:1])}"
    else:
        meaning = (
            f"the largest difference in {kind} between two groups, the later less the earlier of {listing(levels)}"
        )
    held = f", with {listing(test['covariates'])} held fixed" * bool(test["covariates"])
    page.findings.append(
        f"Of {counted(len(tests), 'link')}, {len(found):,} depended on {column}{held}, at a false discovery rate of "
        f"{brief(test['fdr'])}."
    )
    if len(found):
        page.draw(f"Each line is {meaning}: red if positive, blue if negative.", plot.network, found, _MOST_LINES)
    page.draw("If no link differed, the bars would lie near the dashed line.", cohorts.p_values, tests)
    page.tabulate("Differences", tests, f"Each estimate is {meaning}. tests.csv has every link.")


def add_subjects(page: Page, study: Any, subjects: pd.DataFrame) -> None:
    """Add what each subject gave, and how much borrowing helped."""
    page.draw("A subject far from all others may be a faulty recording.", cohorts.distances, subjects)
    page.draw("At 0 each subject is fitted alone. Lower is better.", cohorts.borrowing, study.selection_)
    page.tabulate("Subjects", subjects, "The distance is affine-invariant, between correlation matrices.")
