"""Reports, opened in a real browser."""

import pkgutil
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from playwright.sync_api import sync_playwright
from sklearn.covariance import LedoitWolf

import covtide as ct
from covtide.cli import main
from covtide.data.table import ingest
from covtide.report.gains import FoldComparison, held_out_gains
from covtide.report.pages import fit_page
from covtide.selection.folds import blocked_splits

NAMES = ["<script>window.hit=1</script>", '"><img src=x onerror="window.hit=1">', "=1+1", r"$x^{\bad$", "東京", "f"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not installed, so the report is not tested in a browser")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def report(tmp_path):
    """Run a command on a small table with awkward names, or on a given file, and return the report's path."""
    rows = ct.simulate.series(ct.simulate.design("chain", 6), 400, 0.3, random_state=0)
    rows[200:, 0] *= -1
    pd.DataFrame(rows, pd.date_range("2020-01-01", periods=400, name="date"), NAMES).to_csv(tmp_path / "rows.csv")

    def report(command, *options, file=tmp_path / "rows.csv"):
        main([command, str(file), "--out", str(tmp_path / "out"), *options])
        return tmp_path / "out" / "report.html"

    return report


def visit(browser, path, width=1200):
    page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())
    assert problems == []
    return page


@pytest.mark.parametrize(
    "command", ["fit", "fit --method pc", "track", "edges", "eof", "backtest --window 100 --step 100"]
)
def test_every_page_is_offline_whole_and_fits_a_phone(browser, report, command):
    page = visit(browser, report(*command.split()), width=360)
    assert "400 rows of 6 variables" in page.inner_text("#findings")
    assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("window.hit") is None


def test_the_edge_table_sorts_and_searches_and_keeps_names_as_text(browser, report):
    edges = visit(browser, report("fit", "--method", "shrinkage")).locator(".listing").first

    def column(number):
        return edges.locator(f"tbody tr:visible td:nth-child({number})").all_text_contents()

    assert {*column(1), *column(2)} == set(NAMES)
    for descending in (False, True):
        edges.get_by_role("button", name="weight").click()
        weights = [float(weight) for weight in column(3)]
        assert len(weights) == 15 and weights == sorted(weights, reverse=descending)
    edges.locator("input").fill("=1+")
    assert len(column(1)) == 5


def test_the_slider_moves_through_time(browser, report):
    page = visit(browser, report("track"))
    last = page.locator("#slider img:visible").get_attribute("src")
    page.locator("#slider input").fill("0")
    assert page.inner_text("#slider output") == "2020-01-01"
    assert page.locator("#slider img:visible").get_attribute("src") != last


def test_a_grid_gets_maps_and_a_large_fit_a_small_page(report, tmp_path, rng):
    values = rng.standard_normal((30, 40, 50)) + rng.standard_normal((30, 1, 1))
    coords = {"lat": np.linspace(-60, 60, 40), "lon": np.linspace(0, 350, 50)}
    xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst").to_netcdf(tmp_path / "grid.nc")
    html = report("fit", "--method", "shrinkage", file=tmp_path / "grid.nc").read_text(encoding="utf-8")
    assert len(html) < 5e6 and "How much each cell varies" in html
    assert re.search(r"nats (above|below) Ledoit–Wolf\. The sample covariance is singular", html)


def gains_of(estimator, rows):
    return held_out_gains(estimator.fit(rows), ingest(rows))


@pytest.mark.parametrize("estimator", [ct.GraphicalLasso(0.15), ct.GraphicalLasso(), ct.BestCovariance()])
def test_the_stated_gain_is_that_of_a_new_fit_over_scikit_learn_on_unseen_rows(estimator, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 20), 100, random_state=rng) * rng.lognormal(0, 2, 20)
    scale = rows[:80].std(axis=0)
    peer = LedoitWolf().fit(rows[:80] / scale).score(rows[80:] / scale) - np.log(scale).sum()
    expected = (estimator.fit(rows[:80]).score(rows[80:]) - peer) / 20
    assert gains_of(estimator, rows).over["Ledoit–Wolf"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("p", [20, 150])
def test_the_gain_on_the_folds_is_that_of_plain_fits_to_each(p, rng):
    rows = ct.simulate.series(ct.simulate.design("factor", p), 120, random_state=rng) * rng.lognormal(0, 2, p)
    splits = [(np.r_[0:90], np.r_[90:120]), (np.r_[30:120], np.r_[0:30])]
    estimator = ct.FactorCovariance(cv=splits, prewhiten=False, robust=False)
    fitted = estimator._fit_table(ingest(rows), comparison := FoldComparison())
    losses = []
    for train, test in splits:
        scale = rows[train].std(axis=0)
        score = LedoitWolf().fit(rows[train] / scale).score(rows[test] / scale) - np.log(scale / rows.std(0)).sum()
        losses.append(-score / p - np.log(2 * np.pi) / 2)
    expected = np.mean(losses) - fitted.selection_["loss"].min()
    assert comparison.gains.over["Ledoit–Wolf"] == pytest.approx(expected, abs=3e-3)
    assert (comparison.gains.over["the sample covariance"] == np.inf) == (p > 90)
    assert (comparison.gains.n_folds, comparison.gains.n_scored) == (2, 60)


def test_a_fit_tuned_on_a_sample_of_the_variables_is_scored_on_them_all(monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 50)
    linked = ct.simulate.series(ct.simulate.design("chain", 20), 400, random_state=rng)
    rows, splits = np.c_[linked, rng.standard_normal((400, 60))], [(np.r_[0:300], np.r_[300:400])]
    estimator = ct.GraphicalLasso(cv=splits, prewhiten=False, robust=False)
    estimator._fit_table(ingest(rows), comparison := FoldComparison())
    peer = LedoitWolf().fit(rows[:300]).score(rows[300:])
    expected = (ct.GraphicalLasso().fit(rows[:300]).score(rows[300:]) - peer) / 80
    assert comparison.gains.over["Ledoit–Wolf"] == pytest.approx(expected, abs=0.01)


def test_a_graph_too_wide_to_fit_again_is_scored_on_its_sample(monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 100)
    rows = ct.simulate.series(ct.simulate.design("chain", 160), 200, random_state=rng) * rng.lognormal(0, 2, 160)
    ct.GraphicalLasso()._fit_table(ingest(rows), whole := FoldComparison())
    monkeypatch.setattr("covtide.report.gains.MOST_COMPARED", 100)
    ct.GraphicalLasso()._fit_table(ingest(rows), sampled := FoldComparison())
    assert whole.gains.n_sampled is None and 40 <= sampled.gains.n_sampled <= 60
    assert 0 < sampled.gains.over["Ledoit–Wolf"] < whole.gains.over["Ledoit–Wolf"]


def test_the_command_checks_the_rows_once_and_fits_them_once(report, monkeypatch):
    calls = []
    for name in ("covtide.data.table.scan_columns", "covtide.fitting.fit.prepare"):
        original = pkgutil.resolve_name(name)
        monkeypatch.setattr(name, lambda *a, call=original, **k: calls.append(call.__name__) or call(*a, **k))
    html = report("fit").read_text(encoding="utf-8")
    assert calls == ["scan_columns", "prepare"] and "The same folds chose its settings" in html


@pytest.mark.parametrize("p", [30, 60])
def test_noise_in_mixed_units_gains_nothing(p, rng):
    rows = rng.standard_normal((300, p)) * rng.lognormal(0, 2, p)
    assert gains_of(ct.BestCovariance(), rows).over["Ledoit–Wolf"] == pytest.approx(0, abs=0.005)


def test_the_gain_does_not_depend_on_settings_chosen_with_the_scored_rows(rng):
    rows, noise = ct.simulate.series(ct.simulate.design("chain", 50), 200, random_state=rng), rng.random((200, 50))
    gains = [held_out_gains(ct.GraphicalLasso().fit(seen), ingest(rows)).over for seen in (rows, noise)]
    assert gains[0] == gains[1] and gains[0]["Ledoit–Wolf"] > 0.02


def test_the_gain_of_a_long_series_is_measured_on_its_latest_rows(rng):
    gains = gains_of(ct.ShrinkageCovariance(), rng.standard_normal((50_000, 3)))
    assert (gains.n_fitted, gains.n_scored) == (16_000, 4_000)


SUMMARY = {"read": {"file": "rows", "notes": []}, "transform": "none", "n_rows": 0, "n_variables": 0, "diagnosis": ""}


@pytest.mark.parametrize("group_means", [True, False])
def test_the_gain_is_measured_on_the_rows_that_were_fitted(group_means, rng):
    groups, drift = np.arange(200) % 4, rng.standard_normal((200, 1))
    rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=rng) + 3 * drift + 5 * groups[:, None]
    groups, rows, drift = np.sort(groups), rows[np.argsort(groups)], drift[np.argsort(groups)]
    design = np.c_[np.eye(4)[groups] if group_means else np.ones(200), drift]
    residuals = rows - design @ np.linalg.lstsq(design, rows)[0]
    estimator = ct.GraphicalLasso(0.1, group_means=group_means)
    expected = fit_page(SUMMARY, [], estimator.fit(residuals), ingest(residuals)).findings[2]
    fitted = estimator.fit(rows, groups=groups, confounds=drift)
    table = ingest(rows, None, groups, drift, group_means=group_means)
    assert "nats" in expected and fit_page(SUMMARY, [], fitted, table).findings[2] == expected


def test_rare_events_are_scored_after_group_means_are_removed(rng):
    groups = np.arange(1000) // 500
    rows = np.c_[rng.standard_normal((1000, 3)), np.isin(np.arange(1000), [100, 300, 600, 900, 950])]
    rows[:, 1] += rows[:, 0]
    rows[:, :3] += 5 * groups[:, None]
    residuals = rows - np.array([rows[:500].mean(axis=0), rows[500:].mean(axis=0)])[groups]
    estimator = ct.GraphicalLasso(0.1)
    gains = held_out_gains(estimator.fit(rows, groups=groups), ingest(rows, groups=groups))
    past, future = (residuals[part] for part in blocked_splits(ingest(rows, groups=groups).series, 5)[-1])
    assert future[:, 3].max() > 0.9
    expected = (estimator.fit(past).score(future) - ct.SampleCovariance().fit(past).score(future)) / 4
    assert gains.over["the sample covariance"] == pytest.approx(expected, abs=1e-4)


def test_filtered_rows_get_no_held_out_claim(rng):
    rows = rng.standard_normal((60, 5))
    fitted = ct.BestCovariance().fit(rows)
    fitted.settings_["filtered_rows"] = 20
    text = " ".join(fit_page(SUMMARY, [], fitted, ingest(rows)).findings)
    assert "span only about 20 dimensions" in text and "nats" not in text and "cross-validation" not in text


def test_the_maps_show_the_estimate_to_scale(monkeypatch, rng):
    coords = {"lat": np.arange(0.0, 15, 5), "lon": np.arange(0.0, 40, 5)}
    field = xr.DataArray(rng.standard_normal((80, 3, 8)).cumsum(axis=2), coords, ("time", "lat", "lon"))
    fitted, drawn, draw = ct.BestCovariance().fit(field), [], ct.plot.field
    monkeypatch.setattr(ct.plot, "field", lambda values, title, ax: drawn.append((values, draw(values, title, ax=ax))))
    fit_page(SUMMARY, [], fitted, ingest(field))
    (deviations, ax), (correlations, _) = drawn
    scale = np.sqrt(fitted.covariance_.diagonal())
    np.testing.assert_allclose(deviations.to_numpy().ravel(), scale)
    np.testing.assert_allclose(
        correlations.to_numpy().ravel(), fitted.covariance_[scale.argmax()] / scale / scale.max()
    )
    assert ax.get_aspect() == 1


def test_a_causal_track_of_a_few_rows_has_a_slider(report, tmp_path, rng):
    np.save(tmp_path / "few.npy", rng.standard_normal((12, 3)))
    assert 'id="slider"' in report("track", "--causal", file=tmp_path / "few.npy").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "true", "untrue"),
    [
        ("fit --method sample", "level with the sample covariance", "0 nats"),
        ("edges --independent", "taking the rows as independent", "allowing for autocorrelation"),
        ("eof --method best", "methods, this did best in cross-validation", "eigenvectors of best"),
        ("track --bandwidth inf --method sample", "rests on all rows", "rest on fewer rows"),
    ],
)
def test_the_sentences_follow_the_options(report, command, true, untrue):
    html = report(*command.split()).read_text(encoding="utf-8")
    assert true in html and untrue not in html


def test_the_results_outlive_a_report_that_cannot_be_made(report, monkeypatch, capsys):
    def refuse(*_, **__):
        raise MemoryError("Too large.")

    monkeypatch.setattr(ct.plot, "heatmap", refuse)
    path = report("fit", "--method", "sample")
    assert not path.exists() and path.with_name("covariance.csv").exists()
    assert "There is no report: Too large." in capsys.readouterr().out
