"""Limits that the machine sets: control groups, the address space, and a single thread."""

import os
import subprocess
import sys

import numpy as np
import pytest

from covtide.cli import main
from covtide.compute import memory

MB = 10**6


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 64 * MB}),
        ("0::/job", {"job/memory.max": 64 * MB, "memory.max": 99 * MB, "other/memory.max": MB}),
        ("0::/seen/only/by/the/host", {"memory.max": 64 * MB}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/",
            {"memory/slurm/job/memory.limit_in_bytes": 64 * MB, "memory/other/memory.limit_in_bytes": MB},
        ),
    ],
)
def test_the_lowest_limit_of_nested_control_groups_counts(memberships, files, tmp_path, monkeypatch):
    for name, text in {"cgroup": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_installed", memory._installed.__wrapped__)
    assert memory.budget() == 64 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_limit_on_the_address_space_gives_the_usual_refusal():
    script = """
import resource, numpy as np, psutil, covtide as ct
estimator = ct.SampleCovariance()
limit = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    estimator.fit(np.random.default_rng(0).standard_normal((10, 12_000))).covariance_
except MemoryError as error:
    print(type(error).__name__)
"""
    assert python(script).strip() == "TooLargeError"


def test_a_pool_starts_in_a_process_that_never_limited_blas():
    script = """
from covtide.compute import tasks
from covtide.compute.settings import current
with tasks.ThreadPool(1, current()) as pool:
    pool.submit(abs, [-3], (), 0)
    print(pool.collect()[1])
"""
    assert python(script, OMP_NUM_THREADS="1").strip() == "3"


def test_a_command_that_runs_out_of_memory_names_the_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("covtide.cli.job.read_with_notes", lambda *_: np.empty(2**58))
    with pytest.raises(SystemExit, match="2"):
        main(["fit", str(tmp_path / "rows.npy"), "--out", str(tmp_path / "out")])
    assert "not enough memory for this job; the limit is" in capsys.readouterr().err
