import pickle
import tracemalloc

import numpy as np
import pytest

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.moments import pairs
from covtide.moments.noise import has_unequal_noise, noise_tile
from covtide.moments.rows import RowMoments


@pytest.mark.parametrize("gappy", [False, True])
@pytest.mark.parametrize(("kind", "least"), [("raw", 0.5), ("standard", 0.3), ("standard", 0), ("adaptive", 0.3)])
def test_tiles_give_the_entries_of_the_dense_matrix(kind, least, gappy, rng, monkeypatch):
    table = ct.simulate.wide_chain(700, 80, 20, random_state=1) * 10 ** rng.uniform(-1, 1, 700) + 100
    table[rng.random(table.shape) < 0.2 * gappy] = np.nan
    moments = RowMoments(table, rng.random(80) * (np.arange(80) > 5), gappy=gappy)
    moments = moments if kind == "raw" else moments.standardized
    expected = pairs.upper_pairs(moments, least, kind == "adaptive").matrix(700)
    if kind != "adaptive":
        plain = moments.dense - np.diag(moments.variances)
        assert np.array_equal(expected.toarray(), plain * (abs(plain) >= least))
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    with ct.config(threads=2):
        assert len(pairs._panels(moments, False)) > 1
        found = pairs.upper_pairs(moments, least, kind == "adaptive").matrix(700)
    assert found.nnz > 1000
    assert np.array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-8)


def test_a_path_takes_two_passes(monkeypatch):
    moments = RowMoments(ct.simulate.wide_chain(900, 100, 30, random_state=0), np.ones(100)).standardized
    levels = [0.7, 0.5, 0.4, 0.3, 0.6]
    expected = [pairs.strong_pairs(moments, least).toarray() for least in levels]
    passes = []
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    monkeypatch.setattr(pairs, "_refuse_if_too_many", lambda *job: passes.append(job))
    np.testing.assert_allclose([pairs.strong_pairs(moments, least).toarray() for least in levels], expected)
    assert len(passes) == 2


def test_memory_follows_the_entries_kept():
    table = ct.simulate.wide_chain(8000, 100, 50, random_state=0).astype(np.float32)
    moments = RowMoments(table, np.ones(100)).standardized
    pairs.strong_pairs(moments.part(slice(3100)), 0.5)  # compiles
    tracemalloc.start()
    with ct.config(threads=1, memory_limit=40_000_000):
        found = pairs.strong_pairs(moments, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 12_000 < found.nnz < 20_000
    assert peak < 40_000_000


def test_a_panel_travels_without_the_rest(rng):
    table = rng.standard_normal((200, 4000))
    with ct.config(threads=4):
        panel = pairs._panels(RowMoments(table, np.ones(200)).standardized, False)[1]
    assert len(pickle.dumps(panel)) < table.nbytes / 4


def test_too_many_entries_are_refused_before_any_task(rng, monkeypatch):
    moments = RowMoments(rng.standard_normal((50, 5000)), np.ones(50)).standardized
    with ct.config(memory_limit=50_000_000):
        with monkeypatch.context() as patch, pytest.raises(TooLargeError, match="Raise the threshold") as refusal:
            patch.setattr(pairs, "run", None)
            pairs.strong_pairs(moments, 0.1)
        assert pairs.strong_pairs(moments, float(str(refusal.value).split()[-2])).nnz > 100_000


def test_noise_predicts_the_spread_of_chance_correlations(rng):
    n, half = 2000, 40
    persistent = ct.simulate.series(np.eye(half), n, 0.8, random_state=0)
    stormy = rng.standard_normal((n, half)) * rng.lognormal(0, 0.5, (n, 1))
    moments = RowMoments(np.c_[persistent, stormy], np.ones(n)).standardized
    noise = noise_tile(moments, slice(None), slice(None), moments.dense)
    i, j = np.triu_indices(half, 1)
    for a, b, expected in ((0, 0, np.sqrt(1.64 / 0.36)), (half, half, np.exp(0.5)), (0, half, 1)):
        assert noise[i + a, j + b].mean() == pytest.approx(expected, rel=0.1)
        assert np.std((moments.dense / noise)[i + a, j + b]) * n**0.5 == pytest.approx(1, abs=0.1)
    assert has_unequal_noise(moments)
    assert not has_unequal_noise(RowMoments(rng.standard_normal((n, half)), np.ones(n)).standardized)
