"""The device code against the CPU: on NumPy and a strict stand-in everywhere, and on a GPU where there is one."""

import sys

import numpy as np
import pytest
from scipy import sparse

import covtide as ct
from covtide.compute import device
from covtide.compute.memory import TooLargeError
from covtide.data.table import ingest
from covtide.matrices import products
from covtide.matrices.repair import repaired
from covtide.moments import columns, pairs
from covtide.preprocess.preparation import prepare

from . import strict_cupy

pytestmark = pytest.mark.filterwarnings("ignore::covtide.OutlierWarning")


def has_gpu():
    try:
        device._cupy()
    except device.DeviceError:
        return False
    return True


needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="there is no GPU")]


@pytest.fixture(params=["numpy", "strict", pytest.param("gpu", marks=needs_gpu)])
def cuda(request, monkeypatch):
    if request.param == "strict":
        for name, module in strict_cupy.modules().items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(device, "_cupy", lambda: sys.modules["cupy"])
    monkeypatch.setattr(device, "simulated", lambda: request.param == "numpy")
    monkeypatch.setattr(device, "_FEWEST_RESIDENT", 1000)
    monkeypatch.setattr(device, "_STAGED_CELLS", 1000)
    return lambda: ct.config(device="cuda", threads=3)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make every table count as large."""
    for name in ("_BLOCK_CELLS", "_EAGER_CELLS"):
        monkeypatch.setattr(columns, name, 1000)


def assert_same_on_both(cuda, estimator, rows, **options):
    expected = estimator.fit(rows, **options).covariance_
    with cuda():
        found = estimator.fit(rows, **options).covariance_
    assert np.array_equal(found != 0, expected != 0)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10)


def awkward_rows(kind, n, p):
    """Return rows that call for one step of preparation, and the options of their fit."""
    phi, df = 0.8 * (kind == "filtered"), 4 if kind == "heavy-tailed" else None
    rows = ct.simulate.series(ct.simulate.design("factor", p, 0), n, phi, df=df, random_state=1)
    if kind == "heavy-tailed":
        rows[7, 3] = 9999
    if kind != "grouped":
        return rows, {}
    groups = np.arange(n) * 4 // n
    return rows + 10 * np.random.default_rng(2).standard_normal((4, p))[groups], {"groups": groups}


def assert_was_prepared(fitted, kind):
    if kind == "grouped":
        assert np.median(fitted.covariance_.diagonal()) < 10  # the means alone vary by 100
    else:
        assert fitted.settings_["prewhiten" if kind == "filtered" else "robust"]


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_without_a_gpu_there_is_no_falling_back(rng):
    with pytest.raises(device.DeviceError, match="NVIDIA GPU"), ct.config(device="cuda"):
        ct.SampleCovariance().fit(rng.standard_normal((10, 3)))


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("options", [{}, {"adaptive": True, "rule": "scad"}, {"standardize": False}])
def test_thresholding_by_tiles(options, gaps, cuda, rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    monkeypatch.setattr(pairs, "free_memory", lambda: 3 * 10**6)  # several panels, and tiles in each
    rows = ct.simulate.wide_chain(301, 150, 43, random_state=0) * rng.uniform(0.7, 1.5, 301) + 50
    rows[rng.random(rows.shape) < gaps] = np.nan
    assert_same_on_both(cuda, ct.ThresholdedCovariance(0.3, **options), rows, sample_weight=rng.integers(9, size=150))


@pytest.mark.parametrize("shape", [(120, 30), (40, 100)])
@pytest.mark.parametrize("name", ["Sample", "Shrinkage", "Factor", "Thresholded"])
def test_tuned_estimators(name, shape, cuda):
    rows = ct.simulate.series(ct.simulate.design("factor", shape[1], 0), shape[0], random_state=1).astype(np.float32)
    assert_same_on_both(cuda, getattr(ct, f"{name}Covariance")(), rows)


@pytest.mark.parametrize("kind", ["heavy-tailed", "grouped", "filtered"])
@pytest.mark.parametrize("name", ["Shrinkage", "Factor", "Thresholded"])
def test_prepared_rows(name, kind, cuda, small_blocks):
    rows, options = awkward_rows(kind, 200, 30)
    estimator = getattr(ct, f"{name}Covariance")()
    assert_same_on_both(cuda, estimator, rows, **options)
    assert_was_prepared(estimator, kind)


@needs_gpu[0]
@needs_gpu[1]
@pytest.mark.parametrize("cuda", ["gpu"], indirect=True)
@pytest.mark.parametrize("kind", ["heavy-tailed", "grouped", "filtered"])
@pytest.mark.parametrize("estimator", [ct.BestCovariance, ct.GraphicalLasso])
def test_prepared_rows_through_the_kernels(estimator, kind, cuda):
    rows, options = awkward_rows(kind, 400, 60)
    expected = estimator().fit(rows, **options)
    with cuda():
        found = estimator().fit(rows, **options)
    assert_was_prepared(found, kind)
    error = np.linalg.norm(found.precision_ - expected.precision_) / np.linalg.norm(expected.precision_)
    assert error < 2e-3  # the solvers stop at a gap of 1e-6, and the error goes as its root


@pytest.mark.parametrize("cuda", ["strict"], indirect=True)
@pytest.mark.parametrize("kind", ["heavy-tailed", "grouped", "filtered"])
@pytest.mark.parametrize("room", [True, False])
def test_prepared_rows_stay_on_the_device_if_they_fit(room, kind, cuda, small_blocks, monkeypatch):
    rows, options = awkward_rows(kind, 200, 150)
    expected = prepare(ingest(rows, **options).series, "auto", "auto").series.moments().variances
    if not room:
        monkeypatch.setattr(columns, "fits_on_device", lambda size: False)
    with cuda():
        series = prepare(ingest(rows, **options).series, "auto", "auto").series
        strict_cupy.tally.clear()
        np.testing.assert_allclose(series.moments().variances, expected, rtol=1e-10)
    assert (strict_cupy.tally["cells fetched"] < rows.size) == room


def test_the_table_goes_over_once_and_is_still_checked(cuda, rng):
    rows = rng.standard_normal((50, 40))
    with cuda():
        for table in (rows, np.asfortranarray(rows), rows[:, ::-1]):
            resident = ingest(table).series.values
            assert isinstance(resident, device.DeviceTable)
            assert np.array_equal(resident, table)
        rows[:, 3] = 7
        assert ct.SampleCovariance().fit(rows).excluded_ == [3]
        rows[9, 5] = np.inf
        with pytest.raises(ValueError, match="Column 5 contains infinity"):
            ingest(rows)


@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize("most_dense", [0, 3000])
def test_a_tuned_threshold_on_a_smooth_field(gaps, most_dense, cuda, rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", most_dense)
    rows = rng.standard_normal((40, 60)).cumsum(axis=1)
    assert_same_on_both(cuda, ct.ThresholdedCovariance(), np.where(rng.random(rows.shape) < gaps, np.nan, rows))


def test_work_beyond_its_memory_is_tiled_or_refused(cuda, monkeypatch):
    for module in (device, pairs):
        monkeypatch.setattr(module, "free_memory", lambda: 500_000)
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    rows = ct.simulate.wide_chain(500, 50, 10, random_state=0)
    assert_same_on_both(cuda, ct.ThresholdedCovariance(0.5), rows)
    with cuda(), pytest.raises(TooLargeError, match="on the GPU"):
        ct.SampleCovariance().fit(rows)


@pytest.mark.parametrize("least", [0.2, 0.4])
def test_the_repair_of_a_large_sparse_matrix(least, cuda):
    values = np.corrcoef(ct.simulate.wide_chain(900, 400, 30, random_state=1).T)
    values = sparse.csr_array(np.triu(values * (abs(values) > least), 1))
    values = values + values.T + sparse.eye_array(900)
    with cuda():
        found = repaired(values, "auto", 0.2).toarray()
    assert np.linalg.eigvalsh(values.toarray())[0] < 0.05 < 0.1 <= np.linalg.eigvalsh(found)[0]
    assert np.array_equal(found, found.T)
    np.testing.assert_allclose(found, repaired(values, "auto", 0.2).toarray(), atol=1e-10)


@pytest.mark.parametrize("cuda", ["strict"], indirect=True)
def test_a_forgotten_transfer_is_noticed(cuda):
    with cuda():
        there = device.to_device(np.ones(3))
        for mistake in (lambda: there + np.ones(3), lambda: np.ones(3) @ there, lambda: np.asarray(there)):
            with pytest.raises(TypeError, match="main memory"):
                mistake()


@pytest.mark.parametrize("cuda", ["strict"], indirect=True)
def test_sparse_tiles_are_rechecked_together(cuda, monkeypatch):
    monkeypatch.setattr(products, "_POOLED", 1)
    rows = ct.simulate.wide_chain(640, 200, 40, random_state=0).T / 200**0.5
    with cuda():
        vectors = products.Vectors(device.to_device(rows.copy()))
        strict_cupy.tally.clear()
        i, j, _ = products.concatenate_entries(products.large_products(vectors, vectors, 0.45, width=64))
    assert set(zip(i, j, strict=True)) == set(zip(*np.nonzero(np.triu(abs(rows @ rows.T) >= 0.45, 1)), strict=True))
    assert strict_cupy.tally["waits"] < 3 * 55  # there are 55 tiles


@pytest.mark.parametrize("cuda", ["strict"], indirect=True)
@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("p", [10, 300])
def test_arrays_on_the_device_as_input(p, where, cuda):
    rows = ct.simulate.wide_chain(p, 60, 10, random_state=0)
    expected = ct.ThresholdedCovariance(0.5).fit(rows).covariance_
    with ct.config(device=where):
        found = ct.ThresholdedCovariance(0.5).fit(strict_cupy.ndarray(rows)).covariance_
    np.testing.assert_allclose(found, expected, atol=1e-10)


@needs_gpu[0]
@needs_gpu[1]
@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("n", [50, 1300])
def test_arrays_on_the_gpu_as_input(n, library, where):
    module = pytest.importorskip(library)
    rows = ct.simulate.wide_chain(3500, n, 50, random_state=0)
    table = module.asarray(rows) if library == "cupy" else module.tensor(rows, device="cuda", requires_grad=True)
    expected = ct.ThresholdedCovariance(0.5).fit(rows).sparse_covariance_
    with ct.config(device=where):
        assert abs(ct.ThresholdedCovariance(0.5).fit(table).sparse_covariance_ - expected).max() < 1e-9
