"""`covtide demo`."""

import time
from pathlib import Path

import covtide as ct
from covtide.cli.options import MACHINE
from covtide.cli.terminal import say

_ROWS, _VARIABLES, _AUTOCORRELATION = 400, 100, 0.8
_PEER = "Ledoit-Wolf (scikit-learn)"


def demo(*, out: Path | None = None, seed: int = 0) -> None:
    """Simulate an autocorrelated series, fit it, and show how close the fit comes to the truth.

    Parameters
    ----------
    out
        A folder for the simulated data, the results and a report. Without it, nothing is written.
    seed
        Picks the simulated rows.
    """
    import numpy as np
    import pandas as pd
    from sklearn.covariance import LedoitWolf

    from covtide.cli.job import ESTIMATE_FILES, Job
    from covtide.io.results.folders import ResultFolder
    from covtide.io.results.writing import write_table

    started = time.perf_counter()
    folder = ResultFolder(out or Path(), "demo")
    if out is not None:
        folder.check([*ESTIMATE_FILES, "data.csv", "report.html"])
    order = np.random.default_rng(seed).permutation(_VARIABLES)  # so that the order of the columns gives nothing away
    truth = ct.simulate.design("chain", _VARIABLES)[np.ix_(order, order)]
    rows = ct.simulate.series(truth, _ROWS, _AUTOCORRELATION, random_state=seed)
    data = pd.DataFrame(rows, columns=[f"x{number}" for number in order])
    say(f"Simulated {_ROWS} rows of {_VARIABLES} variables linked in a chain, with autocorrelation {_AUTOCORRELATION}.")

    with MACHINE.running():
        read = {"file": "data.csv", "n_rows": _ROWS, "notes": []}
        job = Job(data, ct.diagnose(data), folder, {"read": read, "transform": "none"}, started)
        say(job.diagnosis.gist)
        job.summary["method"] = "best"
        job.describe(fitted := job.fit(ct.BestCovariance()))

        fits = {
            "sample covariance": ct.SampleCovariance().fit(rows),
            _PEER: LedoitWolf().fit(rows),
            "covtide": fitted,
        }
        losses = {name: ct.norms.stein_loss(fit.precision_, truth) for name, fit in fits.items()}
        say("\nStein loss against the true covariance (0 is exact):")
        for name, loss in losses.items():
            say(f"  {name:<28}{loss:8.2f}")
        strongest = fitted.edges().head(_VARIABLES - 1)
        source, target = (order[data.columns.get_indexer(strongest[end])] for end in ("source", "target"))
        say(f"\ncovtide's loss is {losses[_PEER] / losses['covtide']:.0f} times lower than Ledoit-Wolf's.")
        found = sum(abs(source - target) == 1)
        say(f"Its {len(strongest)} strongest edges hold {found} of the {_VARIABLES - 1} links.")

        if out is not None:
            job.summary["stein_loss"] = losses
            with job.writing() as scratch:
                write_table(data, scratch / "data.csv")
                job.write_fit(fitted, scratch)
