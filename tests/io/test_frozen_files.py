"""Files saved by earlier releases must keep opening.

Never rewrite the files in frozen/. When the format gains a version, `python tests/io/test_frozen_files.py` adds a set.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import covtide as ct
from covtide.io.storage import FORMAT

FOLDER = Path(__file__).parent / "frozen"
# Rows from a formula, which no change to a random generator can alter.
ROWS = np.cumsum(np.sin(np.arange(1, 241.0) ** 2).reshape(60, 4), axis=1)
FRAME = pd.DataFrame(ROWS, pd.date_range("2020-03-01", periods=60, tz="Europe/Paris"), ["=1+1", "b", "c", "é"])
FIELD = xr.DataArray(ROWS.reshape(60, 2, 2), {"time": np.arange(60), "lat": [0.0, 60.0], "lon": [0.0, 5.0]})
SAMPLES = {
    "glasso": (lambda: ct.GraphicalLasso(0.1).fit(FRAME), lambda fit: fit.to_frame("precision").loc["=1+1"]),
    "factor": (lambda: ct.FactorCovariance(1).fit(FRAME), lambda fit: fit.mahalanobis(FRAME[:3])),
    "best": (lambda: ct.BestCovariance().fit(FRAME), lambda fit: [fit.score(FRAME), fit.ranking_["weight"].sum()]),
    "eof": (lambda: ct.EOF(2).fit(FIELD), lambda fit: fit.transform(FIELD[:2])),
    "time-varying": (
        lambda: ct.TimeVarying(ct.SampleCovariance(), bandwidth=20).fit(FRAME),
        lambda fit: fit.at(FRAME.index[30]).covariance_,
    ),
}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("name", SAMPLES)
def test_a_frozen_file_gives_what_it_gave_when_saved(name, version):
    loaded = ct.load(FOLDER / f"{name}-{version}.covtide")
    np.testing.assert_allclose(np.ravel(SAMPLES[name][1](loaded)), np.loadtxt(FOLDER / f"{name}-{version}.txt"), 1e-7)


if __name__ == "__main__":
    for name, (make, use) in SAMPLES.items():
        if not (path := FOLDER / f"{name}-{FORMAT}.covtide").exists():
            ct.save(fitted := make(), path)
            np.savetxt(path.with_suffix(".txt"), np.ravel(use(fitted)))
