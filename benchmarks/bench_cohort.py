"""Cohorts beside separate fits and nilearn, and the level and power of the group test. Times are CPU time."""

import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy import stats
from scipy.io import loadmat
from sklearn.covariance import LedoitWolf

import covtide as ct
from benchmarks.harness import data_folder, row, target
from covtide.cohort.differences import measured_links
from covtide.cohort.regression import Model
from covtide.data.table import ingest

PEERS = ["nilearn"]


def _cpu(call: Callable) -> tuple:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"), ct.config(threads=1):
        result = call()
    return time.process_time() - start, result


def _stein(precisions: list, truths: list) -> float:
    products = [precision @ sigma for precision, sigma in zip(precisions, truths, strict=True)]
    return float(np.mean([np.trace(each) - np.linalg.slogdet(each)[1] - len(each) for each in products]))


def _both(scans: list) -> tuple[list, list]:
    """Return the subjects of a cohort, and separate fits."""
    return _cpu(lambda: (ct.Cohort().fit(scans).subjects_, [ct.BestCovariance().fit(scan) for scan in scans]))[1]


def _losses(scans: list, truths: list) -> list[float]:
    return [_stein([each.precision_ for each in fits], truths) for fits in _both(scans)]


def _scans() -> list[np.ndarray]:
    return [np.loadtxt(path, delimiter=",").T for path in sorted(data_folder().glob("cni/*.csv"))]


def related() -> None:
    """Stein loss on 30 related subjects, beside separate fits."""
    for seed in range(3):
        people = ct.simulate.cohort(random_state=seed)
        together, apart = _losses([each.rows for each in people], [each.covariance for each in people])
        row(f"seed {seed}", cohort=together, separate=apart)
        target("Stein loss of separate fits over the cohort's", apart / together, at_least=2.5)


def unrelated() -> None:
    """Stein loss on subjects that have nothing in common."""
    for label, names in {
        "random graphs": ["er"] * 8,
        "five kinds": ["er", "chain", "factor", "spatial", "banded"],
    }.items():
        truths = [ct.simulate.design(name, 60, random_state=seed) for seed, name in enumerate(names)]
        scans = [ct.simulate.series(sigma, 120, 0.4, random_state=10 + seed) for seed, sigma in enumerate(truths)]
        together, apart = _losses(scans, truths)
        target(f"{label}: Stein loss over that of separate fits", together / apart, at_most=1.05)


def bold() -> None:
    """Five real subjects, fitted on 100 rows and scored on the rest."""
    scans = [loadmat(path)["tc"].T for path in sorted(data_folder().glob("bold/*.mat"))]
    together, apart = (
        np.mean([fit.score(scan[100:]) / scan.shape[1] for fit, scan in zip(fits, scans, strict=True)])
        for fits in _both([scan[:100] for scan in scans])
    )
    target("held-out nats a value over separate fits", float(together - apart), at_least=-0.005)


def against_nilearn() -> None:
    """Loss and time beside GroupSparseCovarianceCV."""
    from nilearn.connectome import GroupSparseCovarianceCV

    people = ct.simulate.cohort(random_state=0)
    scans = [stats.zscore(each.rows) for each in people]
    truths = [each.covariance / np.outer(*[each.rows.std(axis=0)] * 2) for each in people]
    ct.Cohort().fit(scans)  # compiles
    (ours, study), (theirs, peer) = (
        _cpu(lambda each=each: each().fit(scans)) for each in (ct.Cohort, GroupSparseCovarianceCV)
    )
    losses = _stein([each.precision_ for each in study.subjects_], truths), _stein(list(peer.precisions_.T), truths)
    row("30 subjects of 120 × 60", seconds=ours, nilearn_seconds=theirs, loss=losses[0], nilearn_loss=losses[1])
    target("speed over nilearn's", theirs / ours, at_least=20)
    target("Stein loss over nilearn's", losses[0] / losses[1], at_most=1)


def speed() -> None:
    """Time for 50 and 200 subjects."""
    scans = [each.rows for each in ct.simulate.cohort(200, 156, 116, random_state=0)]
    ct.Cohort().fit(scans[:3])  # compiles
    seconds = {count: _cpu(lambda count=count: ct.Cohort().fit(scans[:count]))[0] for count in (50, 200)}
    row("subjects of 156 × 116", **{f"seconds_{count}": value for count, value in seconds.items()})
    target("seconds for 200 subjects", seconds[200], at_most=20)


def _ledoit_wolf_test(scans: list, second: np.ndarray) -> np.ndarray:
    """Return the p-values of t-tests on Ledoit–Wolf partial correlations."""
    links = []
    for scan in scans:
        precision = LedoitWolf().fit(stats.zscore(scan)).precision_
        links.append((precision / np.outer(*[precision.diagonal() ** 0.5] * 2))[np.triu_indices(len(precision), 1)])
    return stats.ttest_ind(np.array(links)[second], np.array(links)[~second]).pvalue


def level() -> None:
    """False rejections where the groups differ only in size and length."""
    rng, second = np.random.default_rng(0), np.arange(40) < 10
    for short, long in (50, 300), (300, 50):
        rates = []
        for _ in range(5):
            people = ct.simulate.cohort(40, 300, 40, random_state=rng)
            scans = [each.rows[: short if late else long] for each, late in zip(people, second, strict=True)]
            rates.append([ct.group_test(scans, second).p_value < 0.05, _ledoit_wolf_test(scans, second) < 0.05])
        label, (ours, theirs) = f"10 of {short} rows, 30 of {long}", np.mean(rates, axis=(0, 2))
        row(label, ledoit_wolf=float(theirs))
        target(f"{label}: rejected", float(ours), at_least=0.035, at_most=0.065)


def level_on_scans() -> None:
    """False rejections on real scans under random designs."""
    rng, tables = np.random.default_rng(0), [ingest(scan, robust="auto") for scan in _scans()]
    names = list(range(len(tables)))
    links, order = measured_links(names, tables, "partial-correlation"), np.array(names)  # no design enters these
    designs = {
        "14 and 15": order < 14,
        "6 and 23": order < 6,
        "three groups": (order % 3).astype(str),
        "a number": order,
    }
    for label, design in designs.items():
        rates = [Model.of(rng.permutation(design), None, names, False).test(*links)[2] < 0.05 for _ in range(40)]
        target(f"{label}: rejected", float(np.mean(rates)), at_least=0.035, at_most=0.065)


def power() -> None:
    """Ten disjoint links of half the subjects change by 0.08 in partial correlation."""
    rng, second = np.random.default_rng(0), np.arange(30) < 15
    for label in "cohort", "chain":
        rates = []
        for _ in range(10):
            planted = np.zeros((60, 60))
            planted[tuple(rng.permutation(60)[:20].reshape(2, 10))] = 0.08
            planted += planted.T
            change, scans = np.diag(planted.sum(axis=0)) - planted, []
            for each, late in zip(ct.simulate.cohort(random_state=rng), second, strict=True):
                precision = np.linalg.inv(each.covariance if label == "cohort" else ct.simulate.design("chain", 60))
                precision += late * change * np.outer(*[precision.diagonal() ** 0.5] * 2)
                scans.append(ct.simulate.series(np.linalg.inv(precision), 120, 0.4, random_state=rng))
            p_values = np.array([ct.group_test(scans, second).p_value, _ledoit_wolf_test(scans, second)])
            rates.append(p_values[:, planted[np.triu_indices(60, 1)] > 0] < 0.05)
        ours, theirs = np.mean(rates, axis=(0, 2)).tolist()
        row(label, power=ours, ledoit_wolf=theirs)
        if label == "cohort":
            target("power less that of Ledoit–Wolf", ours - theirs, at_least=0)


CASES = [related, unrelated, bold, against_nilearn, speed, level, level_on_scans, power]
