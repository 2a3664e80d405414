"""Files saved by earlier releases must keep opening.

Never rewrite the files in frozen/. When the format gains a version, `python tests/io/frozen_samples.py` adds a set.
"""

import json
import zipfile
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import covtide as ct
from covtide.io.saved import format1

from .frozen_samples import FOLDER, SAMPLES, SHIFTED, contents, plain

FILES = sorted(path.with_suffix(".covtide") for path in FOLDER.glob("*.json"))
TRACKS = [path for path in FILES if path.stem.endswith("-1") and contents(path)["object"]["class"] == "TimeVarying"]
# Rows are prepared again by today's code, which may differ a little. The rows and choices are checked exactly.
PREPARED_AGAIN = 0.1


def assert_holds(actual, expected, where="the fit"):
    """Compare two results of `plain`. Later versions may add parameters and attributes, but not lose or change any."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{where} has lost {key}"
            assert_holds(actual[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        for step, pair in enumerate(zip(actual, expected, strict=True)):
            assert_holds(*pair, f"{where}[{step}]")
    else:
        assert actual == (pytest.approx(expected, 1e-7, 1e-10) if isinstance(expected, float) else expected), where


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_frozen_file_gives_what_it_gave_when_saved(path, tmp_path, monkeypatch):
    if path in TRACKS:  # the windows of format 1 did not have their variances and modes restored
        monkeypatch.setattr(
            "covtide.time_varying.path.restored_window", lambda recipe, estimate, moments, modes: estimate
        )
    sample, expected = SAMPLES[path.stem.rpartition("-")[0]], json.loads(path.with_suffix(".json").read_text())
    ct.save(loaded := ct.load(path), tmp_path / "again")
    assert_holds(plain(loaded), expected["attributes"])
    answers = plain(sample.use(loaded))
    if sample.tuned_rows:
        now, then = (np.nan_to_num(np.array(each, dtype=float)) for each in (answers, expected["answers"]))
        assert np.linalg.norm(now - then) < PREPARED_AGAIN * np.linalg.norm(then)
    else:
        assert_holds(answers, expected["answers"], "the answers")
    assert_holds(plain(sample.use(ct.load(tmp_path / "again"))), answers, "the answers after saving again")


def test_each_frozen_format_has_every_sample():
    names = defaultdict(set)
    for name, _, version in (path.stem.rpartition("-") for path in FILES):
        names[version].add(name)
    assert "1" in names
    for version, found in names.items():
        assert found == {name for name, sample in SAMPLES.items() if sample.since <= int(version)}


def objects(node):
    """Yield the objects in a format-1 tree."""
    if isinstance(node, dict) and node.get("type") == "object":
        yield node
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects(part)


def test_every_class_of_format_1_is_frozen():
    frozen = {node["class"] for path in FOLDER.glob("*-1.covtide") for node in objects(contents(path))}
    inner = {"Request", "Smoothing", "Series", "Clock", "Windowing", "WildCells"}
    assert frozen == {*format1._ESTIMATORS, *format1._MATRICES, *format1._METHODS, *format1._RECORDS, *inner}


@pytest.mark.parametrize("path", [path for path in TRACKS if "unfitted" not in path.stem], ids=lambda path: path.stem)
def test_a_time_varying_fit_keeps_its_rows_and_choices(path):
    """The old values are read straight from the file, without the migration."""

    def old(node):
        if not isinstance(node, dict):
            return node
        if node["type"] != "array":
            return float(node["value"])
        with zipfile.ZipFile(path) as archive, archive.open(f"arrays/{node['number']}.npy") as entry:
            return np.load(entry)

    before, after = contents(path)["object"]["state"]["tracker_"]["state"], ct.load(path).tracker_
    for name in ("values", "weights", "runs"):
        np.testing.assert_array_equal(getattr(after.series, name), old(before["series"]["state"][name]))
    np.testing.assert_array_equal(after.change_points, old(before["cuts"]))
    if before["past"]:
        np.testing.assert_array_equal(after.past_sums.gram, old(before["past"]["state"]["gram"]))
    assert list(after.tunings) == before["plans"]["keys"]
    for plan, stored in zip(after.tunings.values(), before["plans"]["values"], strict=True):
        assert vars(plan.windowing) == {key: old(part) for key, part in stored["state"]["windowing"]["state"].items()}
        recipe = stored["state"]["recipe"]
        assert (plan.recipe is None) == (recipe is None)
        if recipe:
            value = recipe["state"]["value"]
            assert plan.recipe.value == (tuple(value["items"]) if isinstance(value, dict) else value)
    if after.tunings and (recipe := after.tunings[max(after.tunings)].recipe):
        then = json.loads(path.with_suffix(".json").read_text())["attributes"]["settings_"]
        del then["kernel"]  # the window's, and not a taper's
        now = plain({"method": recipe.name} | recipe.settings())
        assert_holds(now, {key: then[key] for key in now if key in then}, "the settings")


def test_runs_that_were_pooled_stay_pooled():
    loaded = ct.load(FOLDER / "track-runs-1.covtide")
    assert loaded.group_means is False
    np.testing.assert_allclose(loaded.at(10).covariance_, np.cov(SHIFTED.T, bias=True))


ROWS = np.cumsum(np.sin(np.arange(1, 241.0) ** 2).reshape(60, 4), axis=1)
FRAME = pd.DataFrame(ROWS, pd.date_range("2020-03-01", periods=60, tz="Europe/Paris"), ["=1+1", "b", "c", "é"])
FIELD = xr.DataArray(ROWS.reshape(60, 2, 2), {"time": np.arange(60), "lat": [0.0, 60.0], "lon": [0.0, 5.0]})
FIRST_FILES = {
    "glasso": lambda fit: fit.to_frame("precision").loc["=1+1"],
    "factor": lambda fit: fit.mahalanobis(FRAME[:3]),
    "best": lambda fit: [fit.score(FRAME), fit.ranking_["weight"].sum()],
    "eof": lambda fit: fit.transform(FIELD[:2]),
    "time-varying": lambda fit: fit.at(FRAME.index[30]).covariance_,
}


@pytest.mark.parametrize("name", FIRST_FILES)
def test_the_first_frozen_files_give_what_they_gave_when_saved(name):
    answers = FIRST_FILES[name](ct.load(FOLDER / f"{name}-1.covtide"))
    np.testing.assert_allclose(np.ravel(answers), np.loadtxt(FOLDER / f"{name}-1.txt"), 1e-7)
