from pathlib import Path

import pandas as pd
from matplotlib.image import imread


def test_every_study_writes_its_figures_and_tables(run):
    files = run("reproduce", "--quick").summary["files"]
    assert len(files) == 16
    for path in map(Path("out").joinpath, files):
        if path.suffix == ".png":
            assert imread(path).std() > 0.05
        else:
            assert pd.read_csv(path).notna().all(axis=None)


def test_one_study_can_run_alone(run):
    files = run("reproduce", "--quick", "--only", "spreading").summary["files"]
    assert sorted(files) == ["eigenvalue-edges.csv", "eigenvalue-spreading.png"]
