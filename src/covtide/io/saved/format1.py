"""The migration from format 1, which stored the classes of covtide 0.1.0 by name, with their attributes.

It turns one JSON tree into another. Old names here describe old files, so they never follow a change to the code.
"""

from typing import Any

from covtide.io.saved.fields import check_names, results_of

Node = dict[str, Any]
_ABSENT = {"type": "absent"}

# Each table lists all the old fields of a class. "old:new" renames one, "old:" drops it, "old:*" lifts the fields of
# an inner object, and "old?" may be missing. Otherwise a field keeps its name, less any final underscore.
_EXPLICIT = "values side known_log_det:log_det"
_MATRICES = {
    "Explicit": ("dense", _EXPLICIT),
    "Diagonal": ("diagonal", "variances"),
    "LowRank": ("low-rank", "factors base"),
    "Regressions": ("regressions", f"{_EXPLICIT} rule"),
}
_METHODS = {
    "Sample": ("sample", "value:regularization"),
    "NonlinearShrinkage": ("shrinkage", "value:inflation"),
    "LinearShrinkage": ("linear shrinkage", "value:shrinkage target"),
    "Threshold": (
        "threshold",
        "value:threshold rule adaptive threshold_diagonal repair floor roughly:rough_repair "
        "stage:search_stage cautious: floors:",
    ),
    "Taper": ("taper", "value:width geometry:places kernel repair every_band: wider_than:"),
    "Factor": ("factor", "value:n_factors residual recount:"),
    "Glasso": ("glasso", "value:alpha penalize_diagonal refit tol"),
    "ReweightedGlasso": ("reweighted glasso", "value:alpha penalize_diagonal refit tol pilot"),
    "SizedGlasso": ("glasso by edges", "value:n_edges plain:glasso"),
    "SharedGraph": ("glasso on a graph", "value:alpha graph tol"),
    "ClimeFamily": ("clime", "value:alpha ridge refit repair tol"),
    "BandedCholesky": ("cholesky", "value:band"),
    "LassoCholesky": ("lasso cholesky", "value:alpha"),
    "Neighborhoods": ("neighborhood", "value:alpha rule refit by_level:"),
    "Blend": ("best", "value:weights members needs:"),
}
_RECORDS = {
    "Layout": ("layout", "size kept constant levels unobserved columns grid"),
    "Grid": ("grid", "time dims shape coords cells"),
    "Points": ("coordinates", "points periods"),
    "Given": ("distances", "distances"),
    "Pattern": ("causal-graph", "pairs weights directed depth serial:serial_tests exhaustive"),
    "Projection": ("modes", "location filters patterns model:matrix"),
    "Tracker": (
        "track",
        "request:* series:* clock:* layout retunes cuts plans:choices static:static_estimate past:past_sums "
        "whole:has_all_rows",
    ),
    "Plan": ("window-choice", "windowing:* recipe n_rows curve:selection ranking"),
    "Fit": (
        "static-estimate",
        "matrix location family:recipe n_effective:effective_sample_size settings curve:selection ranking wild:",
    ),
    "Sums": ("stream-sums", "gram:products origin gappy:columns_with_missing squares:squared_weights"),
    "Backtest": ("backtest", "returns weights trades"),
    "ChangeTest": ("change-test", "p_value statistic times rows"),
    "Diagnosis": (
        "diagnosis",
        "n_rows n_variables excluded n_examined independent missing autocorrelation memory effective_sample_size "
        "alpha tail_index regime wandering trending seasonal period wild_cells:outliers",
    ),
    "History": ("history", "edges eigenvalues summary"),
    "Solution": ("glasso-solution", "sparse_precision log_det objective gap n_iter duals"),
    "ClimeSolution": ("clime-solution", "alpha columns dual gap"),
}
# By the name of the field that holds the inner object.
_LIFTED = {
    "request": "estimator bandwidth timed:bandwidth_in_seconds smoothing:* jumps fast_variances plain:all_given",
    "smoothing": "bandwidth: kernel degree causal",
    "series": "values:rows weights runs independent centered:assume_centered gappy:has_missing memory: reach:",
    "clock": "numbers:row_numbers positions:row_positions runs:row_runs count:n_rows_seen index:times",
    "windowing": "bandwidth within scaled",
    "_records": "selection ranking outliers",
}

_ROWS = "assume_centered independent prewhiten robust"
_TUNED = f"{_ROWS} standardize cv loss"
_LABELS = "layout_ n_features_in_ excluded_ feature_names_in_?"
_ESTIMATE = f"{_LABELS} matrix_ location_ effective_sample_size_ settings_ _records:*"
_MODES = f"{_LABELS} components_ mean_ estimator_ projection_:modes _scores:scores _index:times"
_CLASSES = f"{_LABELS} classes_ priors_ means_"
# Parameters, then results.
_ESTIMATORS = {
    "BestCovariance": (f"candidates coords metric {_TUNED}", f"{_ESTIMATE} weights_?"),
    "SampleCovariance": (_ROWS, _ESTIMATE),
    "ShrinkageCovariance": (f"method target shrinkage {_TUNED}", f"{_ESTIMATE} shrinkage_? inflation_?"),
    "ThresholdedCovariance": (
        f"threshold rule adaptive threshold_diagonal repair {_TUNED}",
        f"{_ESTIMATE} threshold_?",
    ),
    "TaperedCovariance": (f"width kernel coords metric period repair {_TUNED}", f"{_ESTIMATE} width_?"),
    "FactorCovariance": (f"n_factors residual {_TUNED}", f"{_ESTIMATE} n_factors_?"),
    "GraphicalLasso": (f"alpha penalize_diagonal refit n_edges {_TUNED}", f"{_ESTIMATE} alpha_? n_edges_?"),
    "Clime": (f"alpha refit ridge repair {_TUNED}", f"{_ESTIMATE} alpha_? ridge_?"),
    "CholeskyPrecision": (f"band alpha {_TUNED}", f"{_ESTIMATE} band_? alpha_?"),
    "NeighborhoodSelection": (f"alpha rule standardize cv {_ROWS}", f"{_ESTIMATE} alpha_?"),
    "PCAlgorithm": (
        "level max_depth independent prewhiten robust",
        f"{_LABELS} effective_sample_size_ settings_ pattern_:graph",
    ),
    "TimeVarying": (
        "estimator bandwidth kernel degree causal jumps fast_variances",
        f"{_LABELS} bandwidth_ times_ changes_ settings_ tracker_:track ahead_?:forecast",
    ),
    "EOF": (
        "n_modes covariance weights standardize balance independent",
        f"{_MODES} explained_variance_ explained_variance_ratio_ fields_ n_modes_ n_significant_ weights_ "
        "noise_edge_ effective_sample_size_ variance_error_",
    ),
    "SparsePCA": (
        "n_components covariance level independent",
        f"{_MODES} explained_variance_ explained_variance_ratio_",
    ),
    "SupervisedPCA": (
        "n_components covariance threshold standardize independent",
        f"{_MODES} coef_ intercept_ support_ threshold_ selection_ _slopes:score_coef _level:score_intercept",
    ),
    "CCA": (
        "n_components covariance independent",
        f"{_MODES} x_weights_ y_weights_ correlations_ selection_ _y_projection:y_modes _y_layout:y_layout "
        "_y_flat:y_is_vector",
    ),
    "ICA": ("n_components covariance max_iter tol random_state", f"{_MODES} mixing_ n_iter_"),
    "LinearDiscriminant": (
        "covariance priors",
        f"{_CLASSES} estimator_ coef_ intercept_ components_ explained_variance_ratio_ _centre:mean _scale:scale "
        "_offsets:class_offsets _directions:class_directions",
    ),
    "QuadraticDiscriminant": ("covariance priors pooling", f"{_CLASSES} pooling_ estimators_ _pooled:pooled_estimator"),
    "EnsembleKalmanFilter": (
        "observe noise coords metric period width inflation method random_state",
        "n_features_in_ n_updates_ width_ inflation_ _columns:varying _rng:generator "
        "_log_factor:log_variance_inflation _widths:candidate_widths _prior:width_prior _evidence:width_evidence",
    ),
}

# The names by which covtide 0.1.0 knew a grid's places.
_PLACES = {"latitude": "lat latitude lats nav_lat", "longitude": "lon longitude lons long nav_lon"}

# Fields that format 1 lacks, by old class, with the JSON that describes how covtide 0.1.0 behaved.
_POOLED = [name for name in _ESTIMATORS if not name.endswith(("Discriminant", "Filter"))]  # all that took groups
_NO_MEANS = dict.fromkeys(["group_labels", "group_means", "confound_names", "confound_means", "confound_coef"], _ABSENT)
_NEW_PARAMETERS: dict[str, Node] = {name: {"group_means": False} for name in _POOLED}
_NEW_FIELDS: dict[str, Node] = dict.fromkeys(_POOLED, _NO_MEANS) | {
    "Layout": {"constant_share": 0.0},
    "Grid": {"area": None},
    **{
        name: _NO_MEANS | {"null_space": None, "inactive": None, "rank": _ABSENT}
        for name, (_, results) in _ESTIMATORS.items()
        if "matrix_" in results
    },
    "LowRank": {"signs": None},
    "Backtest": {"excluded": None},
    "EOF": _NO_MEANS | {"separated": None, "regression": None},
    "Fit": {"rank": None},
    "Diagnosis": {"filtered_rows": None, "shared_trend": False},
    "CCA": _NO_MEANS | {"y_group_means": _ABSENT, "y_confound_coef": _ABSENT},
    "Tracker": {"group_means": False, "n_regressors": 0, "confounds": None},
}


def migrate(node: Any) -> Any:
    """Return the format-2 document for a format-1 tree. Arrays keep their numbers."""
    if isinstance(node, list):
        return [migrate(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] != "object":
        return {key: migrate(part) for key, part in node.items()}
    name, state = node["class"], _state(node)
    if name in _ESTIMATORS:
        return _estimator(name, state)
    if name in _MATRICES:
        form, fields = _MATRICES[name]
        is_sparse = form == "dense" and state["values"]["type"] == "sparse"
        tags: Node = {"type": "matrix", "form": "sparse" if is_sparse else form}
    elif name in _METHODS:
        tags, fields = {"type": "recipe", "method": _METHODS[name][0]}, f"{_METHODS[name][1]} standardize"
    elif name in _RECORDS:
        tags, fields = {"type": _RECORDS[name][0]}, _RECORDS[name][1]
    else:
        raise ValueError(f"{name!r} is not a class that covtide saved in format 1")
    if name == "Grid":
        for kind, spellings in _PLACES.items():
            tags[kind] = next((key for key in state["coords"]["keys"] if key.lower() in spellings.split()), None)
    return tags | _renamed(state, fields, name) | _NEW_FIELDS.get(name, {})


def _state(node: Node) -> Node:
    """Return the fields of an object, or the items of a dict."""
    if node["type"] == "dict":
        return dict(zip(node["keys"], node["values"], strict=True))
    check_names(node, ["type", "class", "state"], "an object")
    return dict(node["state"])


def _renamed(state: Node, fields: str, owner: str) -> Node:
    renames = {}
    for field in fields.split():
        old, colon, new = field.partition(":")
        if old.endswith("?"):
            state = {(old := old[:-1]): _ABSENT} | state
        renames[old] = new if colon else old.removesuffix("_")
    check_names(state, renames, owner)
    renamed: Node = {}
    for old, new in renames.items():
        if new == "*":
            renamed |= _renamed(_state(state[old]), _LIFTED[old], f"the {old} of {owner}")
        elif new:
            renamed[new] = migrate(state[old])
    return renamed


def _estimator(name: str, state: Node) -> Node:
    parameters, results = _ESTIMATORS[name]
    config = state.pop("_sklearn_output_config", None)
    given = _renamed({key: state.pop(key) for key in parameters.split() if key in state}, parameters, name)
    state = results_of(state, name)
    return {
        "type": "estimator",
        "class": name,
        "parameters": given | _NEW_PARAMETERS.get(name, {}),
        "output": config and _state(config).get("transform"),
        "results": _renamed(state, results, name) | _NEW_FIELDS.get(name, {}) if state else None,
    }
