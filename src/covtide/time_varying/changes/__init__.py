"""Testing whether a covariance is constant, and dating its jumps."""
