"""What a saved fit holds: each attribute of today's classes, and the name under which it is stored.

Attributes and homes follow the code freely. To add, drop or rename a *stored* name is to change the format.
"""

import math

import numpy as np
from scipy import sparse

from covtide import registry
from covtide.io.saved.fields import Estimator, Fields, Fixed, Maybe, Optional, Record, maybe, same

_SIDES = ("covariance", "precision")
_EXPLICIT = same("side values") | {"known_log_det": "log_det"}

MATRICES = {
    "dense": Record(
        "covtide.matrices.explicit.Explicit",
        _EXPLICIT,
        lambda matrix: matrix.side in _SIDES and isinstance(matrix.values, np.ndarray),
    ),
    "sparse": Record(
        "covtide.matrices.explicit.Explicit",
        _EXPLICIT,
        lambda matrix: matrix.side in _SIDES and sparse.issparse(matrix.values),
    ),
    "diagonal": Record("covtide.matrices.explicit.Diagonal", same("variances")),
    "low-rank": Record("covtide.matrices.low_rank.LowRank", same("factors base signs")),
    "sparse-cholesky": Record(
        "covtide.matrices.triangular.SparseCholesky", same("order neighbors slopes residuals scale unit_variances")
    ),
    "regressions": Record("covtide.families.neighborhood.Regressions", _EXPLICIT | same("rule")),
}


def _method(home: str, setting: str, stored: str = "", **others: str | Fixed | Optional) -> Record:
    """Return the record of a method that windows apply, with the stored name of its main setting."""
    return Record(f"covtide.{home}", {"value": setting} | same(f"standardize {stored}") | others)


METHODS = {
    "sample": _method("families.sample.Sample", "regularization"),
    "shrinkage": _method("families.shrinkage.NonlinearShrinkage", "inflation"),
    "linear shrinkage": _method("families.shrinkage.LinearShrinkage", "shrinkage", "target"),
    "threshold": _method(
        "families.threshold.Threshold",
        "threshold",
        "rule adaptive threshold_diagonal repair floor rough_repair",
        stage="search_stage",
        within_error=Fixed(False),
        floors=Fixed(()),
    ),
    "taper": _method(
        "families.taper.Taper",
        "width",
        "kernel repair",
        geometry="places",
        every_band=Fixed(False),
        wider_than=Fixed(-1.0),
        nugget=Optional("nugget", 0.0),
    ),
    "factor": _method(
        "families.factor.Factor",
        "n_factors",
        "residual",
        multiplicity=Fixed(1),
        recount=Fixed(False),
        counted=Fixed(False),
    ),
    "glasso": _method("families.glasso.Glasso", "alpha", "penalize_diagonal refit tol", clustered=Fixed(False)),
    "reweighted glasso": _method(
        "families.glasso.ReweightedGlasso", "alpha", "penalize_diagonal refit tol pilot", clustered=Fixed(False)
    ),
    "glasso by edges": _method("families.glasso.SizedGlasso", "n_edges", plain="glasso"),
    "glasso on a graph": _method("time_varying.shared_graph.SharedGraph", "alpha", "graph tol"),
    "clime": _method("families.clime.ClimeFamily", "alpha", "ridge refit repair tol"),
    "cholesky": _method("families.cholesky.BandedCholesky", "band"),
    "lasso cholesky": _method("families.cholesky.LassoCholesky", "alpha"),
    "vecchia": _method(
        "families.vecchia.Vecchia",
        "n_neighbors",
        "places fields alpha decay nugget inflation",
        open="open_settings",
        varied="search_stage",
    ),
    "neighborhood": _method("families.neighborhood.Neighborhoods", "alpha", "rule refit"),
    "cohort": _method("cohort.borrowing.Borrowing", "borrowed", "population spread prior_rows own own_rows graph"),
    "best": _method("families.blend.Blend", "weights", "members", needs=Fixed({})),
}

_KERNEL: Fields = same("kernel degree causal") | {"bandwidth": Fixed(math.inf), "horizon": Optional("horizon", 1)}
_TRACK: Fields = {
    "parameters": Record(
        "covtide.time_varying.tracker.Parameters",
        {
            **same("estimator bandwidth jumps fast_variances group_means"),
            "in_seconds": "bandwidth_in_seconds",
            "all_fixed": "all_given",
            "smoothing": Record("covtide.time_varying.kernels.Smoothing", _KERNEL),
        },
    ),
    "series": Record(
        "covtide.moments.series.Series",
        {
            **same("weights runs independent"),
            "values": "rows",
            "centered": "assume_centered",
            "gappy": "has_missing",
            "variance_inflation": Fixed(1.0),
            "decorrelation_lag": Fixed(0),
            "n_regressors": "n_regressors",
            "event_columns": Fixed(()),
        },
    ),
    "clock": Record(
        "covtide.time_varying.row_times.RowTimes",
        {
            "numbers": "row_numbers",
            "positions": "row_positions",
            "runs": "row_runs",
            "count": "n_rows_seen",
            "index": "times",
        },
    ),
    **same("layout retunes confounds"),
    "change_points": "cuts",
    "tunings": "choices",
    "static": "static_estimate",
    "past_sums": "past_sums",
    "has_all_rows": "has_all_rows",
    "absent": Optional("absent", ()),
}

_PREDICTIONS: Fields = {name: Optional(name) for name in ("predicted", "nominal", "limits")}
RECORDS = {
    "layout": Record(
        "covtide.data.layout.Layout", same("size kept constant levels unobserved columns grid constant_share")
    ),
    "grid": Record(
        "covtide.data.layout.Grid",
        same("time dims shape coords cells latitude longitude area") | {"units": Optional("units")},
    ),
    "coordinates": Record("covtide.families.tapering.geometry.Points", same("points periods")),
    "distances": Record("covtide.families.tapering.geometry.DistanceMatrix", same("distances")),
    "causal-graph": Record(
        "covtide.solvers.pc.skeleton.Pattern",
        same("pairs weights directed depth exhaustive") | {"serial": "serial_tests"},
    ),
    "modes": Record(
        "covtide.applications.modes.projection.Projection", same("location filters patterns") | {"model": "matrix"}
    ),
    "track": Record("covtide.time_varying.tracker.Tracker", _TRACK),
    "window-choice": Record(
        "covtide.time_varying.tuning.Tuning",
        same("recipe n_rows ranking")
        | {"curve": "selection"}
        | {"windowing": Record("covtide.time_varying.validation.Windowing", same("bandwidth within scaled"))},
    ),
    "static-estimate": Record(
        "covtide.fitting.fit.Fit",
        same("matrix location settings ranking rank")
        | {"family": "recipe", "n_effective": "effective_sample_size", "curve": "selection"}
        | {"outliers": Fixed(None)}
        | {"factor_model": Optional("factor_model")},
    ),
    "stream-sums": Record(
        "covtide.time_varying.running_sums.Sums",
        {"gram": "products", "origin": "origin", "gappy": "columns_with_missing", "squares": "squared_weights"},
    ),
    "backtest": Record(
        "covtide.applications.portfolios.results.Backtest",
        same("returns weights trades excluded") | _PREDICTIONS,
    ),
    "risk": Record("covtide.applications.portfolios.contributions.Risk", same("volatility contributions marginal")),
    "change-test": Record("covtide.time_varying.changes.significance.ChangeTest", same("p_value statistic times rows")),
    "diagnosis": Record(
        "covtide.inference.diagnosis.Diagnosis",
        same("n_rows n_variables excluded n_examined independent missing autocorrelation memory")
        | same("effective_sample_size filtered_rows alpha tail_index regime wandering trending seasonal period")
        | {"wild_cells": "outliers", "shared_trend": "shared_trend"},
    ),
    "hermitian": Record("covtide.matrices.hermitian.Hermitian", same("side values"), lambda m: m.side in _SIDES),
    "transition": Record("covtide.dynamics.transition.Transition", same("own links loadings filters")),
    "history": Record("covtide.time_varying.history.History", same("edges eigenvalues summary")),
    "glasso-solution": Record(
        "covtide.solvers.glasso.solver.Solution", same("sparse_precision log_det objective gap n_iter duals")
    ),
    "clime-solution": Record("covtide.solvers.clime.solver.ClimeSolution", same("alpha columns dual gap")),
}

_ROWS = "assume_centered independent group_means prewhiten robust"
_TUNED = f"{_ROWS} standardize cv loss"
_LABELS = same("layout_ n_features_in_ excluded_") | maybe("feature_names_in_")
_MEANS = _LABELS | maybe("group_labels_ group_means_ confound_names_ confound_means_ confound_coef_")
_ESTIMATE = (
    _MEANS
    | same("matrix_ location_ effective_sample_size_ settings_")
    | maybe("rank_")
    | {"_null_space": "null_space", "_inactive": "inactive"}
    | {"_records": Record("builtins.dict", same("selection ranking outliers"))}
)
_MODES = (
    _MEANS | same("components_ mean_ estimator_") | {"projection_": "modes", "_scores": "scores", "_index": "times"}
)
_Y_MODES = maybe("y_group_means_ y_confound_coef_") | {
    "_y_projection": "y_modes",
    "_y_layout": "y_layout",
    "_y_flat": "y_is_vector",
}
_VARIANCES = same("explained_variance_ explained_variance_ratio_")
_CLASSES = _LABELS | same("classes_ priors_ means_")


def _registered(stored: str) -> Estimator:
    """Return the record of a covariance estimator, from its own stored names in the registry."""
    parameters = " ".join(name for name in stored.split() if not name.endswith("_"))
    results = " ".join(name for name in stored.split() if name.endswith("_"))
    return Estimator(f"{parameters} {_TUNED}", _ESTIMATE | maybe(results))


ESTIMATORS = {
    **{each.class_name: _registered(each.stored) for each in registry.METHODS.values() if each.stored is not None},
    "FactorCovariance": Estimator(
        f"n_factors residual {_TUNED}",
        _ESTIMATE
        | maybe("n_factors_")
        | {"_model": Optional("factor_model"), "_factors": Optional("factors")}
        | {"_observed": Optional("observed_factors"), "_residual_graph": Optional("residual_graph", False)},
    ),
    "SampleCovariance": Estimator(_ROWS, _ESTIMATE),
    "NeighborhoodSelection": Estimator(f"alpha rule standardize cv {_ROWS}", _ESTIMATE | maybe("alpha_")),
    "PCAlgorithm": Estimator(
        "level max_depth independent group_means prewhiten robust",
        _MEANS | same("effective_sample_size_ settings_") | {"pattern_": "graph"},
    ),
    "TimeVarying": Estimator(
        "estimator bandwidth kernel degree causal jumps fast_variances group_means",
        _MEANS | same("bandwidth_ times_ changes_ settings_") | {"tracker_": "track", "ahead_": Maybe("forecast")},
        (Optional("horizon", 1),),
    ),
    "VectorAutoregression": Estimator(
        "lags innovations structure group_means robust",
        _MEANS
        | same("transition_ lags_ innovations_ location_ scale_ skill_ selection_ settings_ outliers_")
        | {"_state": "last_rows", "_level": "last_mean", "_times": "last_times", "_shocks": "shocks"}
        | {"_gaps": Optional("last_missing")},
    ),
    "CrossSpectrum": Estimator("bands rate estimator", _LABELS | same("estimates_ bands_ rate_ n_rows_")),
    "Cohort": Estimator(
        "estimator kind groups confounds",
        _LABELS | same("population_ subjects_ settings_ selection_") | {"_recipe": "recipe"},
    ),
    "EOF": Estimator(
        "n_modes covariance weights standardize balance independent group_means",
        _MODES
        | _VARIANCES
        | same("fields_ n_modes_ n_significant_ weights_ noise_edge_ effective_sample_size_ variance_error_")
        | {"_separated": "separated", "_slopes": "regression"},
        (Optional("rotation"),),
    ),
    "SparsePCA": Estimator("n_components covariance level independent group_means", _MODES | _VARIANCES),
    "SupervisedPCA": Estimator(
        "n_components covariance threshold standardize independent group_means",
        _MODES
        | same("coef_ intercept_ support_ threshold_ selection_")
        | {"_slopes": "score_coef", "_score_intercept": "score_intercept"},
    ),
    "CCA": Estimator(
        "n_components covariance independent group_means",
        _MODES | same("x_weights_ y_weights_ correlations_ selection_") | _Y_MODES,
    ),
    "MCA": Estimator(
        "n_modes weights standardize group_means",
        {name: stored for name, stored in _MODES.items() if name != "estimator_"}
        | _Y_MODES
        | same("y_components_ singular_values_ squared_covariance_fraction_ correlations_")
        | {"_y_scores": "y_scores", "_slopes": "regression", "_y_slopes": "y_regression"},
    ),
    "ICA": Estimator("n_components covariance max_iter tol random_state group_means", _MODES | same("mixing_ n_iter_")),
    "LinearDiscriminant": Estimator(
        "covariance priors",
        _CLASSES
        | same("estimator_ coef_ intercept_ components_ explained_variance_ratio_")
        | {"_centre": "mean", "_scale": "scale", "_offsets": "class_offsets", "_directions": "class_directions"},
    ),
    "QuadraticDiscriminant": Estimator(
        "covariance priors pooling", _CLASSES | same("pooling_ estimators_") | {"_pooled": "pooled_estimator"}
    ),
    "EnsembleKalmanFilter": Estimator(
        "observe noise coords metric period width inflation method random_state",
        same("n_features_in_ n_updates_ width_ inflation_")
        | {"_columns": "varying", "_rng": "generator", "_log_factor": "log_variance_inflation"}
        | {"_widths": "candidate_widths", "_prior": "width_prior", "_evidence": "width_evidence"},
    ),
}
