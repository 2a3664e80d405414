"""Vector autoregressions: what leads what, what comes next, and the covariance over a horizon."""
