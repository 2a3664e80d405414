"""The benchmarks' own parts: a missed target fails the run, and the peers and truths are right."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covtide as ct
from covtide.norms import scorecard


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.mark.parametrize("value", [2.0, np.nan])
def test_a_missed_target_fails_the_run_and_is_named_at_the_end(load, monkeypatch, capsys, value):
    target, main = load("harness").target, load("__main__").main

    def bad():
        """Misses."""
        target("error", value, at_most=1)

    def good():
        """Meets."""
        target("gain", 2.0, at_least=1)

    monkeypatch.setattr(load("bench_defaults"), "CASES", [bad, good])
    monkeypatch.setattr(load("bench_defaults"), "PEERS", [])
    with pytest.raises(SystemExit) as stop:
        main(["defaults"])
    assert stop.value.code.splitlines()[-2:] == [
        "Missed 1 of the targets:",
        f"defaults.bad: error = {value:g} (target ≤ 1)",
    ]
    assert "met: gain" in capsys.readouterr().out
    main(["defaults.good"])
    with pytest.raises(SystemExit, match="choose from bad, good"):
        main(["defaults.god"])


@pytest.mark.parametrize(("n", "p"), [(400, 100), (100, 200)])
def test_quadratic_inverse_shrinkage_is_near_the_best_eigenvalues(load, rng, n, p):
    sigma = np.diag(np.repeat([1.0, 3, 3, 10, 10], p // 5))
    sample = np.cov(ct.simulate.series(sigma, n + 1, random_state=rng).T)
    vectors = np.linalg.eigh(sample)[1]
    oracle = vectors * np.diag(vectors.T @ sigma @ vectors) @ vectors.T
    estimate = load("peers").quadratic_inverse(sample, n)
    assert np.linalg.norm(estimate - sigma) < 1.05 * np.linalg.norm(oracle - sigma)


def test_peers_remove_run_means_and_keep_units(load):
    problem, units = ct.simulate.lifelike("runs", 0, n=2000, p=6), 10.0 ** np.arange(6)
    estimates = load("peers").covariances(problem.rows * units, problem.groups)
    assert len(estimates) == 5
    for estimate in estimates.values():
        assert scorecard(estimate, problem.covariance * np.outer(units, units))["frobenius"] < 0.15


def test_the_truths_of_the_long_series_are_their_covariances(load, rng):
    for name, make in load("problems").TAILS.items():
        problem = make(rng, 50_000)
        tolerance = 0.5 if name == "shared log-normal" else 0.1  # its kurtosis is about 12,000
        assert scorecard(np.cov(problem.rows.T), problem.covariance)["frobenius"] < tolerance, name


def test_the_truths_of_the_further_problems_are_their_covariances(load, rng):
    problems = load("problems")
    for make in problems.FURTHER:
        draws, n = (80, 200) if make is problems.butterworth else (1, 60_000)
        ratios = []
        for _ in range(draws):
            problem = make(rng, n, 9)
            rows, freedom = problem.rows, n - 1
            if problem.groups is not None:
                rows, freedom = rows - np.repeat(rows.reshape(-1, 5, 9).mean(axis=1), 5, axis=0), n * 4 // 5
            root = np.linalg.inv(np.linalg.cholesky(problem.covariance))
            ratios.append(root @ np.cov(rows.T) @ root.T * (n - 1) / freedom)
        assert_allclose(np.mean(ratios, axis=0), np.eye(9), atol=0.12, err_msg=make.__name__)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.glob("benchmarks/bench_*.py")), ids=lambda p: p.stem
)
def test_every_topic_lists_its_peers_and_cases(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    assert any(line.startswith("PEERS") for line in lines)
    assert any(line.startswith("CASES") for line in lines)
