"""Tall tables are read by strips: the same answers, in a few copies of the table."""

import re
import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import covtide as ct
from covtide.cli import main
from covtide.compute.memory import TooLargeError
from covtide.families.factor import factor_loadings, residual_moments
from covtide.moments import columns, footprint
from covtide.moments.footprint import Footprint, holding, require_if_tall
from covtide.moments.rows import RowMoments
from covtide.preprocess.dependence import autocorrelation


def lifelike(rng, n, p):
    rows = rng.standard_normal((n, p)) @ (np.eye(p) + 0.4 * np.eye(p, k=1)) + rng.standard_normal((n, 1))
    rows = lfilter([1], [1, -0.5], rows * rng.lognormal(0, 0.4, (n, 1)), axis=0) * rng.lognormal(0, 1, p) + 7
    rows[n // 3, 1] = 1e6
    return np.ascontiguousarray(rows)


@pytest.fixture
def shrink_sizes(monkeypatch):
    def apply():
        for name, cells in (("_TALL_CELLS", 1000), ("_STRIP_CELLS", 3000), ("_BLOCK_CELLS", 20_000)):
            monkeypatch.setattr(columns, name, cells)

    return apply


@pytest.mark.filterwarnings("ignore::covtide.OutlierWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        ct.BestCovariance(),
        ct.FactorCovariance(residual=ct.ThresholdedCovariance()),
        ct.ShrinkageCovariance(method="linear", target="constant-correlation", assume_centered=True),
        ct.GraphicalLasso(),
    ],
)
def test_strips_give_the_estimate_of_whole_rows(estimator, shrink_sizes, rng):
    rows, weights = lifelike(rng, 3000, 12), rng.uniform(0.5, 1, 3000)
    rows -= 7 * estimator.assume_centered
    expected = estimator.fit(rows, sample_weight=weights).covariance_
    shrink_sizes()
    np.testing.assert_allclose(estimator.fit(rows, sample_weight=weights).covariance_, expected, rtol=1e-6, atol=1e-9)


def test_mapped_residuals_have_the_rows_of_copied_ones(shrink_sizes, rng):
    rows, weights = lifelike(rng, 1000, 10)[400:], rng.integers(0, 3, 600).astype(float)
    whole = RowMoments(rows, weights).standardized
    loadings = factor_loadings(whole, 2)
    copied = residual_moments(whole, loadings)
    shrink_sizes()
    mapped, some = residual_moments(RowMoments(rows, weights).standardized, loadings), np.array([1, 4, 5])
    assert mapped.tall and not copied.tall
    np.testing.assert_allclose(mapped.dense, copied.dense, atol=1e-10)
    np.testing.assert_allclose(mapped.rows, copied.rows, atol=1e-10)
    np.testing.assert_allclose(mapped.part(some).vectors().rows, copied.vectors(some).rows, atol=1e-10)


@pytest.mark.filterwarnings("ignore::covtide.OutlierWarning")
def test_a_fit_holds_its_limit_or_is_refused(shrink_sizes, monkeypatch, rng):
    rows = lifelike(rng, 140_000, 16)
    shrink_sizes()
    monkeypatch.setattr(footprint, "_SCRATCH", 0)
    with ct.config(threads=1, memory_limit=3 * rows.nbytes), pytest.raises(TooLargeError, match="140,000 rows"):
        ct.ShrinkageCovariance().fit(rows)
    tracemalloc.start()
    try:
        with ct.config(threads=1, memory_limit=(limit := int(7 * rows.nbytes))):
            ct.ShrinkageCovariance().fit(rows)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["empty rows", "a stretch with empty rows", "small groups", "confounds"])
def test_the_least_limit_that_a_fit_accepts_holds(kind, shrink_sizes, monkeypatch, rng):
    n, p = 140_000, 8
    rows, arguments = lfilter([1], [1, -0.5], rng.standard_normal((n, p)), axis=0), {}
    if kind == "small groups":
        arguments["groups"] = np.arange(n) // 10
    elif kind == "confounds":
        arguments["confounds"] = rng.standard_normal((n, 12))
    else:
        rows[np.flatnonzero(rng.random(n if kind == "empty rows" else n // 10) < 0.2)] = np.nan
    shrink_sizes()
    monkeypatch.setattr(footprint, "_SCRATCH", 0)  # it stands for memory that is not traced
    assert_least_limit_holds(ct.ShrinkageCovariance(), rows, **arguments)


@pytest.mark.parametrize("estimator", [ct.BestCovariance, ct.TaperedCovariance, ct.CholeskyPrecision])
def test_the_least_limit_holds_for_sparse_methods_on_many_columns(estimator, shrink_sizes, rng):
    shrink_sizes()
    assert_least_limit_holds(estimator(), lifelike(rng, 12_000, 200))


def assert_least_limit_holds(estimator, rows, **arguments):
    estimator.fit(rows[:1000])
    limit = rows.nbytes
    while True:
        tracemalloc.start()
        try:
            with ct.config(threads=1, memory_limit=int(limit)):
                estimator.fit(rows, **arguments)
            assert tracemalloc.get_traced_memory()[1] < limit
            return
        except TooLargeError as refusal:
            limit = max(1.02 * limit, 1e9 * float(re.search(r"about ([\d.]+) GB", str(refusal))[1]))
        finally:
            tracemalloc.stop()


def _halves(rows):
    return rows[:, ::2], rows[:, 1::2]


ENTRY_POINTS = {
    **{
        name: getattr(ct, name)().fit
        for name in ("EOF", "ICA", "SparsePCA", "PCAlgorithm", "TimeVarying", "VectorAutoregression")
    },
    **{name: getattr(ct, name) for name in ("edge_test", "lag_test", "change_test", "diagnose")},
    "MCA": lambda rows: ct.MCA().fit(*_halves(rows)),
    "CCA": lambda rows: ct.CCA().fit(*_halves(rows)),
    "LinearDiscriminant": lambda rows: ct.LinearDiscriminant().fit(rows, rows[:, 0] > 0),
    "CrossSpectrum": ct.CrossSpectrum({"slow": (0.1, 0.2)}).fit,
    "Cohort": lambda rows: ct.Cohort().fit(np.split(rows, 4)),
    "impute": lambda rows: ct.SampleCovariance().fit(rows[:100]).impute(rows),
    "groups": lambda rows: ct.SampleCovariance().fit(rows, groups=np.arange(len(rows)) // 1000),
}


@pytest.fixture(scope="module")
def tall():
    return np.random.default_rng(0).standard_normal((70_000, 16))


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_refuses_before_it_passes_the_limit(name, tall):
    tracemalloc.start()
    try:
        with ct.config(memory_limit=(limit := 4 * tall.nbytes)), pytest.raises(TooLargeError, match="70,000 rows of"):
            ENTRY_POINTS[name](tall)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_the_rows_that_a_refusal_offers_do_fit_beside_what_is_held():
    work, shape = Footprint(copies=10, vectors=20), (1_000_000, 20)

    def check(n):
        with holding(8 * n * 20):
            require_if_tall(work.size((n, 20)), "Testing", (n, 20))

    with ct.config(memory_limit=int(work.size(shape))):
        require_if_tall(work.size(shape), "Testing", shape)
        with pytest.raises(TooLargeError) as refusal:
            check(shape[0])
        offered = int(re.search(r"up to about ([\d,]+) rows", str(refusal.value))[1].replace(",", ""))
        check(offered)
        with pytest.raises(TooLargeError):
            check(offered + 1000)


def test_a_command_counts_the_table_that_it_read_and_leaves_nothing(tall, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", tall)
    with ct.config(memory_limit=1000), pytest.raises(TooLargeError, match="Diagnosing") as refusal:
        ct.diagnose(tall)
    limit = 1e9 * float(re.search(r"about ([\d.]+) GB", str(refusal.value))[1]) + tall.nbytes / 2
    with pytest.raises(SystemExit):
        main(["fit", str(tmp_path / "rows.npy"), "--out", str(tmp_path / "out"), "--memory-limit", f"{limit / 1e6}MB"])
    assert "Diagnosing 70,000 rows of 16 variables needs" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["rows.npy"]


def test_runs_of_many_lengths_give_the_autocorrelation_of_their_own_pairs(rng):
    runs = np.repeat(np.arange(8), [1, 300, 2, 3, 40, 1, 7, 90])
    scores = np.where(rng.random((len(runs), 3)) < 0.1, np.nan, rng.standard_normal((len(runs), 3)))
    found = autocorrelation(scores, runs).values
    products = [(scores[k:] * scores[: len(runs) - k])[runs[k:] == runs[: len(runs) - k]] for k in range(len(found))]
    np.testing.assert_allclose(found, [np.nanmean(each) / np.nanmean(products[0]) for each in products], atol=1e-12)
