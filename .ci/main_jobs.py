"""The main jobs, each on a small input and checked against a plain computation. The argument is a scratch folder."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import covtide as ct
from covtide.cli import main

scratch = Path(sys.argv[1])
rng = np.random.default_rng(0)
rows = rng.normal(size=(240, 12)) + rng.normal(size=(240, 1))
rows[:, 1] += rows[:, 0]
times = pd.date_range("2000", periods=240, freq="MS", name="time")
frame = pd.DataFrame(rows, times, [f"Zürich {k}" for k in range(12)])
field = xr.DataArray(rows.reshape(240, 3, 4), {"time": times, "lat": [0, 20, 40], "lon": [0, 20, 40, 60]}, name="t")


def run(command: str, name: str, *options: str) -> Path:
    out = scratch / f"{command}-{name}"
    main([command, str(scratch / name), "--out", str(out), *options])
    return out


frame.to_csv(scratch / "table.csv", encoding="cp1252")
frame.to_parquet(scratch / "table.parquet")
field.to_netcdf(scratch / "field.nc")
field.to_zarr(scratch / "field.zarr", consolidated=False)
for name in ("table.csv", "table.parquet", "field.nc", "field.zarr"):
    np.testing.assert_allclose(ct.read(scratch / name).to_numpy().reshape(rows.shape), rows)
assert list(ct.read(scratch / "table.csv")) == list(frame)
(scratch / "empty.csv").touch()
np.testing.assert_raises(ValueError, ct.read, scratch / "empty.csv")

out = run("fit", "field.nc")
assert np.linalg.norm(ct.load(out / "fit.covtide").covariance_ - np.cov(rows.T)) < 0.2 * np.linalg.norm(np.cov(rows.T))
assert (out / "report.html").exists()
modes = pd.read_csv(run("eof", "field.zarr", "--modes", "2", "--no-area-weights") / "modes.csv")
variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
np.testing.assert_allclose(modes["ratio"], variances[:2] / variances.sum(), rtol=1e-6)
edges = pd.read_csv(run("edges", "table.csv", "--no-report") / "edges.csv")
assert ["Zürich 0", "Zürich 1"] in edges[["source", "target"]].to_numpy().tolist()

local = ct.VecchiaPrecision().fit(field)
np.testing.assert_allclose(local.covariance_ @ local.solve(np.ones(12)), 1)
hidden = rng.random(rows.shape) < 0.1
filled = ct.BestCovariance().fit(gappy := np.where(hidden, np.nan, rows)).impute(gappy)
assert np.mean((filled - rows)[hidden] ** 2) < np.mean(rows[hidden] ** 2)
persistent = ct.simulate.series(np.eye(4), 2000, phi=0.6, random_state=0)
np.testing.assert_allclose(ct.VectorAutoregression(1).fit(persistent).coef_[0], 0.6 * np.eye(4), atol=0.08)
study = ct.Cohort().fit(np.split(rows, 4))
assert study.transform(np.split(rows, 4)).shape[0] == len(study.subjects_) == 4
coherence = ct.CrossSpectrum({"all": (0.05, 0.45)}).fit(frame).coherence("all")
np.testing.assert_allclose(coherence, np.corrcoef(rows.T) ** 2, atol=0.2)

frame = frame.tz_localize("Europe/Zurich")
stream = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=60).partial_fit(frame[:200])
ct.save(stream, scratch / "stream.covtide")
resumed = ct.load(scratch / "stream.covtide").partial_fit(frame[200:])
np.testing.assert_allclose(resumed.forecast().covariance_, stream.partial_fit(frame[200:]).forecast().covariance_)
np.testing.assert_allclose(np.sum(ct.minimum_variance(resumed.forecast(), long_only=True)), 1)
print("The main jobs work on the lowest versions.")
