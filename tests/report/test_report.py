"""Reports, opened in a real browser."""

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
from covtide.report.gains import held_out_gains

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


def test_the_stated_gain_is_that_over_scikit_learn_on_unseen_rows(rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 30), 100, random_state=rng)
    estimator = ct.GraphicalLasso(0.15)
    expected = (estimator.fit(rows[:80]).score(rows[80:]) - LedoitWolf().fit(rows[:80]).score(rows[80:])) / 30
    assert held_out_gains(estimator.fit(rows), rows, None).over["Ledoit–Wolf"] == pytest.approx(expected, abs=2e-3)


def test_the_gain_of_a_long_series_is_measured_on_its_latest_rows(rng):
    rows = rng.standard_normal((50_000, 3))
    gains = held_out_gains(ct.ShrinkageCovariance().fit(rows), rows, None)
    assert (gains.n_fitted, gains.n_scored) == (16_000, 4_000)


def test_a_causal_track_of_a_few_rows_has_a_slider(report, tmp_path, rng):
    np.save(tmp_path / "few.npy", rng.standard_normal((12, 3)))
    assert 'id="slider"' in report("track", "--causal", file=tmp_path / "few.npy").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "true", "untrue"),
    [
        ("fit --method sample", "level with the sample covariance", "0 nats"),
        ("edges --independent", "taking the rows as independent", "allowing for autocorrelation"),
        ("eof --method best", "methods, this predicted held-out rows best", "eigenvectors of best"),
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
