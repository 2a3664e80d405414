"""How well a covariance can be estimated from dependent, heavy-tailed rows.

Equation numbers refer to Chen, Xu and Wu (2013), Annals of Statistics 41, 2994–3021. Every unknown constant is 1,
so the results are rates and never guaranteed bounds.
"""

from covtide.theory.closed_forms import (
    Rate,
    SpectralOptimum,
    banding_rate,
    bandwidth_rate,
    clime_rate,
    log_class_optimum,
    ravikumar_rate,
    spatial_class,
    spice_rate,
    strong_class_exponents,
    strong_class_optimum,
    thresholding_rate,
    weak_class_optimum,
)
from covtide.theory.dependence import Dependence, coupled_dependence, linear_dependence
from covtide.theory.regime import Regime
from covtide.theory.risk import (
    Optimum,
    frobenius_rate,
    optimal_precision_threshold,
    optimal_threshold,
    optimal_time_varying_threshold,
    precision_rate,
    spectral_rate,
    time_varying_rate,
)
from covtide.theory.sparsity import (
    bandable_radius,
    closed_walks,
    column_count,
    column_smallness,
    log_radius,
    precision_smallness,
    share_above,
    smallness,
    sparsity_index,
    strong_radius,
    weak_radius,
)
from covtide.theory.spectra import MarchenkoPastur, perturbation_bounds, spike_limits

__all__ = [
    "Dependence",
    "MarchenkoPastur",
    "Optimum",
    "Rate",
    "Regime",
    "SpectralOptimum",
    "bandable_radius",
    "banding_rate",
    "bandwidth_rate",
    "clime_rate",
    "closed_walks",
    "column_count",
    "column_smallness",
    "coupled_dependence",
    "frobenius_rate",
    "linear_dependence",
    "log_class_optimum",
    "log_radius",
    "optimal_precision_threshold",
    "optimal_threshold",
    "optimal_time_varying_threshold",
    "perturbation_bounds",
    "precision_rate",
    "precision_smallness",
    "ravikumar_rate",
    "share_above",
    "smallness",
    "sparsity_index",
    "spatial_class",
    "spectral_rate",
    "spice_rate",
    "spike_limits",
    "strong_class_exponents",
    "strong_class_optimum",
    "strong_radius",
    "thresholding_rate",
    "time_varying_rate",
    "weak_class_optimum",
    "weak_radius",
]
