"""`covtide cohort`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covtide as ct
from covtide.io.tables.designs import read_design


@pytest.fixture
def frames(table):
    """Ten subjects' files, of which every other one has an extra link, and their design in another order."""
    frames = {}
    for k in range(10):
        rows = ct.simulate.series(ct.simulate.design("chain", 8), 150, random_state=k)
        motion = np.random.default_rng(100 + k).standard_normal(150)
        rows[:, 7] += k % 2 * rows[:, 0]
        frames[f"sub-{k}_rest"] = pd.DataFrame(rows + motion[:, None], columns=table.columns).assign(motion=motion)
        frames[f"sub-{k}_rest"].to_csv(f"sub-{k}_rest.csv", index=False)
    lines = [f"sub-{k}\t{('old', '<b>young')[1 - k % 2]}\t{k * 7 % 5}\n" for k in reversed(range(10))]
    Path("design.tsv").write_text("id\tgroup\tscore\n" + "".join(lines))
    return frames


def test_cohort_writes_estimates_tests_and_a_report(run, frames):
    options = "--design", "design.tsv", "--covariate", "score", "--confound", "motion", "--method", "shrinkage"
    result = run("cohort", *(f"{name}.csv" for name in frames), *options, report=True)
    assert result.summary["n_subjects"] == 10 and result.summary["notes"] == []
    wanted = ct.group_test(frames, np.arange(10) % 2, np.arange(10) * 7 % 5, confounds=["motion"])
    found = pd.read_csv("out/tests.csv")
    np.testing.assert_allclose(found.estimate, wanted.sort_values("p_value").estimate, atol=1e-8)
    features = ct.load("out/fit.covtide").transform(frames)
    np.testing.assert_allclose(pd.read_csv("out/features.csv", index_col=0), features, atol=1e-8)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;young" in page and "<b>young" not in page


def test_one_file_may_hold_all_subjects(run, frames):
    pd.concat(frame.assign(who=name) for name, frame in frames.items()).to_csv("all.csv", index=False)
    run("cohort", "all.csv", "--groups", "who", "--design", "design.tsv", "--test", "score", "--method", "shrinkage")
    assert pd.read_csv("out/subjects.csv").subject.tolist() == list(frames)


def test_mistakes_are_named(run, frames):
    files = [f"{name}.csv" for name in frames]
    assert "does not name 'table'" in run("cohort", *files, "table.csv", "--design", "design.tsv", status=2).err
    assert "no column 'age'" in run("cohort", *files, "--design", "design.tsv", "--test", "age", status=2).err
    assert "'table' lacks 'motion'" in run("cohort", *files, "table.csv", status=2).err
    assert "given twice" in run("cohort", files[0], files[0], status=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("header", "line"),
    [("id , group , age", "{} , {} , {}"), ("id,group,age", "{},{},{},"), ("\nid  group age", "{}   {} {}")],
)
def test_a_design_is_read_as_typed(tmp_path, header, line):
    path = tmp_path / "design.txt"
    path.write_text("\n".join([header, line.format("b", "ill", 30), line.format("a", "well", 41.5), ""]))
    assert read_design(path, ["a", "b"]).to_dict("list") == {"group": ["well", "ill"], "age": [41.5, 30]}


def test_a_design_with_short_or_long_rows(tmp_path):
    path = tmp_path / "design.csv"
    path.write_text("id,group,age\na,well,\nb,ill,30\n,,\n")
    assert read_design(path, ["a", "b"]).age.isna().tolist() == [True, False]
    path.write_text("id,group,age\na,well,41,5\nb,ill,30,5\n")
    with pytest.raises(ValueError, match="more entries than its header"):
        read_design(path, ["a", "b"])


def test_the_design_is_echoed_and_stray_text_refused(run, frames):
    files = sorted(str(path) for path in Path().glob("sub*.csv"))
    design = pd.read_csv("design.tsv", sep="\t", dtype=str).assign(group=["ill"] * 4 + ["well"] * 6)
    options = "--design", "typed.csv", "--covariate", "score", "--method", "shrinkage"
    design.to_csv("typed.csv", index=False)
    assert "well (6) less ill (4), with score (a number) held" in run("cohort", *files, *options).out
    design.assign(score=[*"112233445?"]).to_csv("typed.csv", index=False)
    assert "has numbers, but '?' for" in run("cohort", *files, *options, status=2).err


def test_transposed_files_are_told_apart_from_missing_variables():
    scans = [pd.DataFrame(ct.simulate.series(ct.simulate.design("chain", 20), n, random_state=0).T) for n in (30, 40)]
    with pytest.raises(ValueError, match="Rows must be times"):
        ct.Cohort().fit(scans)
