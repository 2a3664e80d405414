"""Covariance models and processes, seeded and each with its exact truth."""

from covtide.simulate.cells import DYNAMICS, MARGINS, Cell, cell
from covtide.simulate.lifelike import LIFELIKE, Problem, lifelike
from covtide.simulate.lorenz import lorenz96
from covtide.simulate.models import (
    ar1,
    arrow,
    factor,
    fractional_gaussian_noise,
    gamma_exponential,
    hilbert_schmidt,
    ma1,
    matern,
    rational_quadratic,
    sparse_graph,
    spiked,
    uniform_sites,
)
from covtide.simulate.noise import innovations
from covtide.simulate.nonstationary import modulated, varying_linear, varying_markov
from covtide.simulate.problems import changing, design, series, wide_chain
from covtide.simulate.processes import Process, arch, folded, iterated, linear, markov, polynomial_memory, var1

__all__ = [
    "DYNAMICS",
    "LIFELIKE",
    "MARGINS",
    "Cell",
    "Problem",
    "Process",
    "ar1",
    "arch",
    "arrow",
    "cell",
    "changing",
    "design",
    "factor",
    "folded",
    "fractional_gaussian_noise",
    "gamma_exponential",
    "hilbert_schmidt",
    "innovations",
    "iterated",
    "lifelike",
    "linear",
    "lorenz96",
    "ma1",
    "markov",
    "matern",
    "modulated",
    "polynomial_memory",
    "rational_quadratic",
    "series",
    "sparse_graph",
    "spiked",
    "uniform_sites",
    "var1",
    "varying_linear",
    "varying_markov",
    "wide_chain",
]
