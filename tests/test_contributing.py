"""The worked example of CONTRIBUTING.md, applied to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import covtide

GUIDE = Path(__file__).parents[1] / "CONTRIBUTING.md"
FURTHER_CHECKS = """
import numpy as np
from covtide.cli.app import main
from covtide.families.ridge import Ridge
from covtide.moments.base import GivenMoments

S = np.corrcoef(X.T)
sigma = Ridge(value=0.3).estimate(GivenMoments(S, np.zeros(12), 200)).matrix.dense()
np.testing.assert_allclose(sigma - S, 0.3 * np.linalg.inv(sigma), atol=1e-10)  # the gradient vanishes

np.savetxt("rows.csv", X, delimiter=",")
main(["fit", "rows.csv", "--method", "ridge", "--out", "results"])
"""


def test_the_worked_example_adds_a_method_everywhere(tmp_path):
    shutil.copytree(Path(covtide.__file__).parent, tmp_path / "src" / "covtide")
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL):
        path = tmp_path / name
        text = path.read_text("utf-8") if path.exists() else ""
        text = text.replace(")\nMETHODS =", f"{code})\nMETHODS =") if path.name == "registry.py" else text + code
        path.write_text(text, "utf-8")
    script = (tmp_path / "try_ridge.py").read_text("utf-8") + FURTHER_CHECKS
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "comes from a ridge precision" in (tmp_path / "results" / "report.html").read_text("utf-8")
