"""The graphical lassos of the R packages glassoFast and huge, each run in a process of its own."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

_HOME = Path(os.environ.get("COVTIDE_PEERS", Path(__file__).parents[1] / ".peers"))

# huge always penalises the diagonal; taking alpha off it first gives the same problem as the others solve.
_PROBLEMS = {
    "glassoFast": ("R <- matrix(alpha, p, p); diag(R) <- 0", "glassoFast(S, R, thr = threshold)$wi"),
    "huge": ("diag(S) <- diag(S) - alpha", "huge.glasso(S, lambda = alpha, verbose = FALSE)$icov[[1]]"),
}
_SCRIPT = """
suppressMessages(library({package}))
p <- {p}; alpha <- {alpha}; threshold <- {threshold}
S <- matrix(readBin("S", "double", p * p), p, p)
{prepare}
times <- c()
while (length(times) < 3 && sum(times) < 0.5) {{
    start <- Sys.time()
    theta <- {call}
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
writeBin(as.vector(as.matrix(theta)), "theta")
cat(min(times))
"""


def _has(rscript: str | None, package: str) -> bool:
    check = [str(rscript), "-e", f"library({package})"]
    return rscript is not None and subprocess.run(check, capture_output=True, check=False).returncode == 0


@cache
def rscript(package: str) -> str | None:
    """Return an Rscript that has `package`, installing one from conda-forge if need be; None if there is none."""
    name = f"r-{package.lower()}"
    prefix = _HOME / name  # one environment each, as they are built for different versions of R
    if _has(shutil.which("Rscript"), package):
        return "Rscript"
    if not prefix.exists() and shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", name], check=False)
    private = shutil.which("Rscript", path=prefix / "bin")
    if _has(private, package):
        return private
    print(f"{package} is not measured: put micromamba, or an Rscript that has it, on the PATH")
    return None


def glasso(
    package: str, S: np.ndarray, alpha: float, limit: float, threshold: float = 1e-4
) -> tuple[float, np.ndarray] | None:
    """Return the seconds spent inside R and the precision matrix, or None if it takes over `limit` seconds."""
    prepare, call = _PROBLEMS[package]
    script = _SCRIPT.format(package=package, p=len(S), alpha=alpha, threshold=threshold, prepare=prepare, call=call)
    start_up = 2 + S.nbytes / 1e8
    with tempfile.TemporaryDirectory() as folder:
        S.tofile(Path(folder, "S"))
        Path(folder, "peer.R").write_text(script)
        command = [str(rscript(package)), "peer.R"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=limit + start_up)
        except subprocess.TimeoutExpired:
            return None
        return float(done.stdout.split()[-1]), np.fromfile(Path(folder, "theta")).reshape(S.shape)
