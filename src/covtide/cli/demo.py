"""`covtide demo`."""

from pathlib import Path

from covtide.cli.options import Machine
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
    from sklearn.covariance import LedoitWolf

    import covtide as ct
    from covtide.cli.job import headline

    places = np.random.default_rng(seed).permutation(_VARIABLES)  # so that the order of the columns gives nothing away
    truth = ct.simulate.design("chain", _VARIABLES)[np.ix_(places, places)]
    rows = ct.simulate.series(truth, _ROWS, _AUTOCORRELATION, random_state=seed)
    say(f"Simulated {_ROWS} rows of {_VARIABLES} variables linked in a chain, with autocorrelation {_AUTOCORRELATION}.")
    with Machine().running():
        say(ct.diagnose(rows).gist)
        fitted = ct.BestCovariance().fit(rows)
    say(f"Fitted best: {headline(fitted.settings_)}.\n")
    precisions = {
        "sample covariance": ct.SampleCovariance().fit(rows).precision_,
        _PEER: LedoitWolf().fit(rows).precision_,
        "covtide": fitted.precision_,
    }
    losses = {name: ct.norms.stein_loss(precision, truth) for name, precision in precisions.items()}
    say("Stein loss against the true covariance (0 is exact):")
    for name, loss in losses.items():
        say(f"  {name:<28}{loss:8.2f}")
    strongest = fitted.edges().head(_VARIABLES - 1)
    true = int((np.abs(places[strongest["source"]] - places[strongest["target"]]) == 1).sum())
    say(f"\ncovtide's loss is {losses[_PEER] / losses['covtide']:.0f} times lower than Ledoit-Wolf's.")
    say(f"Its {len(strongest)} strongest edges include {true} of the chain's {_VARIABLES - 1} links.")
